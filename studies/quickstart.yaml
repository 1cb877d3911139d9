# A complete study, on data that ships with scikit-learn. For your own table, write
#   data: {path: table.csv, target: COLUMN}
data: {builtin: digits}
