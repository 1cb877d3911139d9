# Train on this machine's cores, even if it has GPUs.
#   regsearch run STUDY.yaml --conf conf/cpu.yaml
devices: cpu
# workers: 4           # default: one for each core that this process may use
