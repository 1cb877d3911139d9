# A polynomial of degree 9 through 15 noisy points, under L2 of each strength.
#   regsearch run studies/classic/polynomial.yaml
# polynomial.csv is made up: x is evenly spaced over [-1, 1], and y is sin(πx) plus Gaussian noise
# of standard deviation 0.3, so a perfect fit has a squared error of about 0.09.
data:
  path: polynomial.csv
  target: y
  numeric: [x1]
  split: {test: 0, validation: 0.85, folds: 1}
model:
  # Powers of x are nearly collinear, so it takes this much momentum, and as many steps, to converge.
  init_args: {depth: 0, optimizer: sgd, lr: 0.1, momentum: 0.995}
search:
  l2: [1e-5, 1e-4, 1e-3, 1e-2, 0.1]
train: {max_epochs: 3000, batch_size: 15, patience: null}
sampler: grid
pruner: none
finish: false
