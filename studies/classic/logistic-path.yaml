# The weights of a logistic regression as L1 or L2 grows. Each is logged as weight/COLUMN.
#   regsearch run studies/classic/logistic-path.yaml
data:
  class_path: logistic.loaders
  init_args: {seed: 0, steps: 1000}
model:
  class_path: logistic.Logistic
search:
  penalty:
    one_of:
      l1: [0.003, 0.01, 0.03, 0.1, 0.3]
      l2: [0.003, 0.01, 0.03, 0.1, 0.3]
# A study keeps a trial's best epoch. With only one, that is the converged fit and not an early stop.
train: {max_epochs: 1}
sampler: grid
pruner: none
finish: false
