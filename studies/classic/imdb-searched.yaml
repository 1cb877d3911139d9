# The network of imdb-regularizers.yaml, with the strengths searched and the winner tested.
#   regsearch run studies/classic/imdb-searched.yaml --set data.path=imdb.csv.gz
# Needs the 50,000 reviews of Maas et al. 2011 (https://ai.stanford.edu/~amaas/data/sentiment/)
# as one csv with the columns `text` and `label`; docs/experiments.md shows how to make it.
data:
  path: imdb.csv.gz
  target: label
  text: text
  vocabulary: 10000
  split: {test: 0.5, validation: 0.2, folds: 1}
model:
  init_args: {width: 16, depth: 2, lr: 1e-3}
search:
  l2: {low: 1e-5, high: 1e-2, log: true, optional: true}
  dropout: {low: 0, high: 0.9}
train: {max_epochs: 20, batch_size: 512, patience: null}
budget: {trials: 16}
