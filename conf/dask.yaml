# Send trials to a running Dask cluster. Needs the `cluster` extra.
#   export DASK_SCHEDULER=scheduler.example.org:8786 DASK_CERTS=~/certs
#   regsearch run STUDY.yaml --conf conf/dask.yaml
cluster:
  address: tls://${DASK_SCHEDULER}
  # Whoever reaches a scheduler can run code on its workers, so use TLS between machines.
  tls_ca_file: ${DASK_CERTS}/ca.pem
  tls_cert: ${DASK_CERTS}/client.pem
  tls_key: ${DASK_CERTS}/client.key
trial_timeout: 2h
