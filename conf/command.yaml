# Hydra's settings for every command. It keeps no files or logs of its own.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: outputs/${cropmill.folder_name:${hydra.job.name}}
  sweep:
    dir: outputs/${cropmill.folder_name:sweep}
  help:
    template: |
      ${hydra.help.header}
      == Groups: choose a file with group=name ==

      $APP_CONFIG_GROUPS
      == Keys: change one with key=value ==

      $CONFIG
      --hydra-help shows Hydra's own flags.
