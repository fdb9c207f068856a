#!/bin/sh
# prometheus.sh [DIRECTORY]: writes `cluster metrics` every 30 s to where the node exporter reads text files.
set -eu
directory=${1:-/var/lib/prometheus/node-exporter}
mkdir -p "$directory"

cat >/etc/systemd/system/cluster-metrics.service <<END
[Unit]
Description=Writes the cluster's metrics for Prometheus
ConditionPathExists=/usr/local/bin/cluster

[Service]
Type=oneshot
ExecStart=/usr/local/bin/cluster metrics --into "$directory/cluster.prom"
LogLevelMax=notice
END

cat >/etc/systemd/system/cluster-metrics.timer <<END
[Timer]
OnActiveSec=30
OnUnitActiveSec=30
AccuracySec=1

[Install]
WantedBy=timers.target
END

systemctl daemon-reload
systemctl enable --now cluster-metrics.timer
