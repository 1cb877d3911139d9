name: heads
model: {class_path: heads.Heads}
data: {builtin: iris}
search: {norm: layer, dropout: [0.1, 0.2, 0.3]}
train: {max_epochs: 3}
budget: {trials: 2}
finish: false
