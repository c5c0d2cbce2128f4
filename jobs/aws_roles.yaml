# The roles of cluster.yaml's machines. Both can use one prefix of one bucket, and nothing else of S3.
#   aws cloudformation deploy --stack-name raygraph --template-file jobs/aws_roles.yaml \
#       --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=BUCKET Prefix=PREFIX
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  Bucket: {Type: String}
  Prefix: {Type: String, Description: Without a slash at either end}

Resources:
  Storage:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource:
              - Fn::Sub: arn:aws:s3:::${Bucket}/${Prefix}
              - Fn::Sub: arn:aws:s3:::${Bucket}/${Prefix}/*
          # Without this, S3 also says "forbidden" of an object that is not there.
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource: {Fn::Sub: "arn:aws:s3:::${Bucket}"}
            Condition:
              StringLike:
                s3:prefix: [{Ref: Prefix}, {Fn::Sub: "${Prefix}/*"}]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: raygraph-worker
      ManagedPolicyArns: [{Ref: Storage}]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: raygraph-head
      ManagedPolicyArns: [{Ref: Storage}]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["ec2:Describe*", "ec2:RunInstances"]
                Resource: "*"
              - Effect: Allow
                Action: ["ec2:CreateTags"]
                Resource: "*"
                Condition: {StringEquals: {"ec2:CreateAction": RunInstances}}
              - Effect: Allow
                Action: ["ec2:CreateTags", "ec2:TerminateInstances"]
                Resource: "*"
                Condition: {StringEquals: {"aws:ResourceTag/ray-cluster-name": raygraph}}
              # To start a machine that has the workers' role.
              - Effect: Allow
                Action: ["iam:PassRole"]
                Resource: {Fn::GetAtt: [WorkerRole, Arn]}
              # To look the image up.
              - Effect: Allow
                Action: ["ssm:GetParameters"]
                Resource: "arn:aws:ssm:*::parameter/aws/service/deeplearning/*"
              # For an account's first spot instance.
              - Effect: Allow
                Action: ["iam:CreateServiceLinkedRole"]
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: raygraph-worker, Roles: [{Ref: WorkerRole}]}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: raygraph-head, Roles: [{Ref: HeadRole}]}
