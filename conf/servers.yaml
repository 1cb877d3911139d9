# Keep trials in a shared PostgreSQL database and MLflow server. Needs the `postgres` extra.
# Set the five variables, then:
#   regsearch run STUDY.yaml --conf conf/servers.yaml
storage: postgresql+psycopg://${PGUSER}:${PGPASSWORD}@${PGHOST}/${PGDATABASE}
tracking_uri: ${MLFLOW_TRACKING_URI}
