# A Ray cluster on AWS. See docs/cluster.md, also for what of this has been run.
# Once, make the roles with jobs/aws_roles.yaml. Then:
#   make dist && ray get-auth-token --generate && ray up cluster.yaml
cluster_name: raygraph
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # Work and rows stay on the workers.
    node_config:
      <<: &machine
        # AWS's newest Ubuntu 24.04 with NVIDIA's driver. EC2 looks the name up in any region.
        # torch 2.13 is built for CUDA 13, which needs driver 580 or newer.
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 300, VolumeType: gp3}
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: raygraph-head}
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *machine
      InstanceType: m6i.4xlarge
      IamInstanceProfile: {Name: raygraph-worker}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      <<: *machine
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: raygraph-worker}

file_mounts:
  ~/raygraph-dist: ./dist
  ~/.ray/auth_token: ~/.ray/auth_token

initialization_commands: []
setup_commands:
  # A new machine updates itself, and holds apt's locks meanwhile.
  - >-
    test -x ~/raygraph-env/bin/python || { cloud-init status --wait; sudo apt-get update -q;
    sudo apt-get -o DPkg::Lock::Timeout=600 install -qy python3-venv && python3 -m venv ~/raygraph-env; }
  - grep -q raygraph-env ~/.bashrc || echo 'export PATH=~/raygraph-env/bin:$PATH' >> ~/.bashrc
  - >-
    ~/raygraph-env/bin/python -m pip install --quiet boto3 'ray[data,train,default]==2.61.0'
    torch==2.13.0 torch_geometric==2.8.1 pytorch_lightning==2.6.6 numba==0.68.1 pyarrow==27.0.0
    duckdb==2.0.1
    ~/raygraph-dist/raygraph-*.whl
  # A changed checkout keeps its version number, which pip alone would take as installed.
  - >-
    ~/raygraph-env/bin/python -m pip install --quiet --force-reinstall --no-deps
    ~/raygraph-dist/raygraph-*.whl
head_setup_commands: []
worker_setup_commands: []

# The dashboard listens on the head's loopback only. `ray dashboard cluster.yaml` tunnels to it.
head_start_ray_commands:
  - >-
    export PATH=~/raygraph-env/bin:$PATH RAY_AUTH_MODE=token; ulimit -n 65536;
    pgrep -x gcs_server >/dev/null || ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - >-
    export PATH=~/raygraph-env/bin:$PATH RAY_AUTH_MODE=token; ulimit -n 65536;
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
