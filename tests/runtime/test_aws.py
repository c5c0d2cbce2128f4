"""cluster.yaml and its roles, through Ray's AWS provider. moto stands in for AWS."""

from fnmatch import fnmatch

import boto3
import pytest
import yaml
from botocore.client import BaseClient
from moto import mock_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def aws(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # for the key that Ray makes
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    with mock_aws():
        boto3.client("cloudformation").create_stack(
            StackName="raygraph",
            TemplateBody=(ROOT / "jobs/aws_roles.yaml").read_text(),
            Capabilities=["CAPABILITY_NAMED_IAM"],
            Parameters=[
                {"ParameterKey": "Bucket", "ParameterValue": "bucket"},
                {"ParameterKey": "Prefix", "ParameterValue": "team"},
            ],
        )
        yield


@pytest.mark.usefixtures("aws")
def test_the_head_may_start_and_end_each_kind_of_node(monkeypatch):
    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    config = AWSNodeProvider.bootstrap_config(config)
    calls, call = [], BaseClient._make_api_call

    def recorded(client, name, arguments):
        calls.append((f"{client.meta.service_model.service_name}:{name}", arguments))
        return call(client, name, arguments)

    with monkeypatch.context() as patch:
        patch.setattr(BaseClient, "_make_api_call", recorded)
        kinds = AWSNodeProvider.fillout_available_node_types_resources(config)[
            "available_node_types"
        ]
        provider = AWSNodeProvider(config["provider"], config["cluster_name"])
        for name, kind in kinds.items():
            provider.create_node(kind["node_config"], {"ray-user-node-type": name}, 1)
        nodes = provider.non_terminated_nodes({})
        assert len(nodes) == 3
        provider.set_node_tags(nodes[0], {"ray-node-status": "up-to-date"})
        provider.terminate_nodes(nodes)
    assert [(k["resources"]["CPU"], k["resources"].get("GPU")) for k in kinds.values()] == [
        (0, None),
        (16, None),
        (8, 1),
    ]

    iam = boto3.client("iam")
    policy = iam.get_role_policy(RoleName="raygraph-head", PolicyName="autoscaler")
    statements = yaml.safe_load(policy["PolicyDocument"])["Statement"]
    allowed = {action: each["Resource"] for each in statements for action in each["Action"]}
    assert [name for name, _ in calls if not any(fnmatch(name, each) for each in allowed)] == []
    _, *workers = (arguments for name, arguments in calls if name == "ec2:RunInstances")
    assert len(workers) == 2
    for launch in workers:
        profile = iam.get_instance_profile(InstanceProfileName=launch["IamInstanceProfile"]["Name"])
        assert [role["Arn"] for role in profile["InstanceProfile"]["Roles"]] == [
            allowed["iam:PassRole"]
        ]
        assert "ubuntu-24.04" in launch["ImageId"]
