# How many epochs each norm needs to reach an accuracy, at a small batch and a large one.
#   regsearch run studies/classic/norms.yaml
data:
  builtin: digits
  split: {test: 0, validation: 0.3, folds: 1}
model:
  init_args: {width: 64, depth: 4, optimizer: sgd}
search:
  # Norms differ in the rate that suits them, so one rate for all would decide the race.
  model.lr: [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
  norm: [none, batch, layer, group, rms]
  train.batch_size: [4, 256]
train: {max_epochs: 15, patience: null, precision: 32}
objective: val_accuracy
budget: {trials: 60}
sampler: grid
pruner: none
finish: false
