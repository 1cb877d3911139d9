# The regularizers in Table 9 of Srivastava et al. 2014, on a far smaller network and budget.
#   regsearch run studies/classic/mnist.yaml --set data.path=mnist.npz
# Needs MNIST (LeCun, Cortes and Burges) with the arrays x_train, y_train, x_test and y_test: the
# file that keras.datasets.mnist.load_data() saves as ~/.keras/datasets/mnist.npz.
data:
  path: mnist.npz
  split: {validation: 0.1667, folds: 1}
model:
  class_path: regsearch.MLP
  init_args: {width: 256, depth: 2, optimizer: sgd, lr: 0.1, schedule: cosine, input_scaling: minmax}
# The grid holds the paper's five combinations, no regularizer, and three more.
search:
  weights:
    one_of:
      l2: [off, 5e-5]
      max_norm: 2
  extra:
    one_of:
      dropout: [off, 0.25]
      l1: 1e-5
train: {max_epochs: 15, batch_size: 200, patience: null}
objective: val_accuracy
sampler: grid
pruner: none
finish: false
