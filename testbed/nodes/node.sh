# Process 1 of a node. It runs in the node's own namespaces and folder, which holds the configuration.
set -eu

# Kubernetes and containerd use these paths, whatever they are told.
for path in /var/lib /var/log /run/containerd /run/netns; do
    mkdir -p ".$path" "$path"
    mount --no-mtab --bind ".$path" "$path"
done
mount --no-mtab --bind /dev/null /dev/kmsg

# A kubelet would set these for the whole machine. It is shown files that have its values already.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp)
    echo "${setting#*=}" > "$file"
    mount --no-mtab --bind "$file" "/proc/sys/${setting%=*}"
done
mount --no-mtab --make-rshared /
echo 1 > /proc/sys/net/ipv4/ip_forward

containerd --config=containerd.toml > containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
for archive in "$@"; do
    ctr --namespace=k8s.io images import "$archive"
done

kubelet --config=kubelet.json --kubeconfig="$KUBECONFIG" --node-ip="$NODE_ADDRESS" > kubelet.log 2>&1 &
kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=nftables --cluster-cidr="$POD_RANGE" --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-close-wait=0 --conntrack-tcp-timeout-established=0 \
    > kube-proxy.log 2>&1 &
"$GRPC_PYTHON" -I "$(dirname "$0")/gpu_plugin.py" gpus.json > device-plugin.log 2>&1 &
wait
