#!/bin/bash
# Run a command beside a one-node Slurm of its own, whose files go in the current folder.
# New namespaces give it a private loopback, and end the daemons when the command ends.
set -eu
if [ $$ != 1 ]; then
    exec unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi
hostname localhost
ip link set lo up
# getaddrinfo finds no address at all on a host that has only 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

state=$PWD/slurm
mkdir -p "$state"/{controller,node}
mungekey --create --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munge.pid" --log-file "$state/munge.log" --seed-file "$state/munge.seed"

export SLURM_CONF=$state/slurm.conf
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$state/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/node.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=localhost Default=YES State=UP
END
slurmctld
slurmd
"$@"
