#!/usr/bin/env bash
# Usage: with-slurm.sh COMMAND...
# Runs the command while a Slurm cluster of this one host is up. Its daemons listen on the loopback address, keep their
# files in a temporary folder, and end with the command. It needs root.
set -euo pipefail

folder=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$folder"' EXIT
chmod 755 "$folder"
mkdir "$folder/state" "$folder/spool"
(umask 077 && head -c 1024 /dev/urandom > "$folder/key")
host=$(hostname -s)

export SLURM_CONF=$folder/slurm.conf
cat > "$SLURM_CONF" << END
ClusterName=intaglio
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$folder/munge
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
$(slurmd -C | head -1) NodeAddr=127.0.0.1
PartitionName=all Nodes=$host Default=YES
END

# until_true TEST...
until_true() {
  for _ in {1..100}; do "$@" && return || sleep 0.2; done
  cat "$folder/log" >&2
  exit 1
}
is_idle() { [ "$(sinfo --noheader --format=%t 2> /dev/null)" = idle ]; }

munged --foreground --force --socket="$folder/munge" --key-file="$folder/key" --pid-file="$folder/munge.pid" \
  --seed-file="$folder/seed" &>> "$folder/log" &
until_true test -S "$folder/munge"
slurmctld -D &>> "$folder/log" &
slurmd -D &>> "$folder/log" &
until_true is_idle
"$@"
