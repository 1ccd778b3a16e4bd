# The batch systems that --cluster knows. A config file adds or changes sites under the key `sites`.
lxplus:
  system: condor
  port: 8786
  worker_ports: [10000, 10100]
  job_flavour: longlunch
  spool: true
  kerberos: true
  proxy: required
  directives: {MY.IsDaskWorker: "true"}
  local_paths: [/tmp, /var/tmp, /dev/shm]
  remote_paths:
    /eos/user/: root://eosuser.cern.ch//eos/user/
    /eos/project/: root://eosproject.cern.ch//eos/project/
    /eos/cms/: root://eoscms.cern.ch//eos/cms/
    /eos/opendata/: root://eospublic.cern.ch//eos/opendata/

condor:
  system: condor

slurm:
  system: slurm
  walltime_minutes: 120
  scratch: ~/.cache/tthcp
