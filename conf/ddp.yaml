# Train each trial across two GPUs under DDP, two trials at a time.
#   regsearch run STUDY.yaml --conf conf/ddp.yaml
devices: [0, 1, 2, 3]
devices_per_trial: 2
trial_timeout: 12h
