# Run trials side by side on every visible GPU of this machine.
#   regsearch run STUDY.yaml --conf conf/multi-gpu.yaml
devices: auto          # or GPU numbers, such as [0, 1, 2, 3]
workers_per_device: 2  # small models leave a GPU idle; use 1 if one trial fills its memory
trial_timeout: 2h
