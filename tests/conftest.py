import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# Tests run side by side, one a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
