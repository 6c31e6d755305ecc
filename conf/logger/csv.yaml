# metrics.csv alone, which every run has.
name: csv
