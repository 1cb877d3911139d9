"""Run a request and report progress. Knows neither Optuna nor MLflow."""
