#!/bin/bash
# Runs a command beside a one-node Slurm, in a network namespace that has only loopback. Needs root.
#   scripts/loopback_slurm.sh              the Slurm tests
#   scripts/loopback_slurm.sh COMMAND...   anything else
# Slurm is installed with apt if it is missing. Nothing outlives the command.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [ "${1:-}" != --inside ]; then
    if ! type slurmctld slurmd sbatch munged ip >/dev/null 2>&1; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
            slurmctld slurmd slurm-client munge iproute2 >/dev/null
    fi
    if [ $# -eq 0 ]; then
        cd "$(dirname "$0")/.."
        exec unshare -n bash scripts/loopback_slurm.sh --inside .venv/bin/pytest tests/execution/test_slurm.py
    fi
    exec unshare -n bash "$0" --inside "$@"
fi
shift

ip link set lo up
# Slurm resolves names only for address families that some interface other than lo has.
ip link add slurm0 type veth peer name slurm1
ip address add 127.0.1.2/32 dev slurm0
ip link set slurm0 up
ip link set slurm1 up

state=$(mktemp -d /tmp/girm-slurm.XXXXXX)
chmod 755 "$state"
daemons=()
stop() {
    timeout 10 scancel --signal=KILL --full --user=root 2>/dev/null || true
    # A job's steps need the daemons in order to end, and slurmd waits for its steps.
    for _ in $(seq 40); do
        [ -n "$(timeout 2 squeue --noheader 2>/dev/null)" ] || break
        timeout 2 scancel --user=root 2>/dev/null || true
        sleep 0.5
    done
    kill -KILL "${daemons[@]}" 2>/dev/null || true
    wait 2>/dev/null
    rm -rf "$state"
}
trap stop EXIT

host=$(hostname -s)
export SLURM_CONF=$state/slurm.conf
mkdir "$state/controller" "$state/spool"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=n1 NodeHostname=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=p Nodes=ALL Default=YES MaxTime=INFINITE State=UP
CONF

(umask 077 && head -c 128 /dev/urandom >"$state/munge.key")
munged -F -f --key-file="$state/munge.key" --socket="$state/munge.socket" --pid-file="$state/munge.pid" \
    --seed-file="$state/munge.seed" >"$state/munged.log" 2>&1 &
daemons+=($!)
for _ in $(seq 50); do [ -S "$state/munge.socket" ] || sleep 0.1; done
slurmctld -D >"$state/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D -N n1 >"$state/slurmd.log" 2>&1 &
daemons+=($!)

until [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; do
    if [ $SECONDS -ge 60 ]; then
        tail -n 20 "$state"/*.log >&2
        exit 1
    fi
    sleep 0.5
done
GIRM_TEST_SLURM=1 "$@"
