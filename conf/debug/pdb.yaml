# @package _global_
# Run the job in the command's own process, and open the debugger where it fails.
pdb: true
logger: {name: csv}
