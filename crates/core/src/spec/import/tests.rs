use serde_json::json;

use super::*;

const FILE: &str = include_str!("../../../fixtures/parallelcluster.yaml");

fn messages(imported: &Imported, code: Code) -> Vec<&str> {
    imported.findings.iter().filter(|it| it.code == code).map(|it| it.message.as_str()).collect()
}

#[test]
fn what_has_an_equivalent_arrives() {
    let imported = import(FILE, "My Lab_2").unwrap();
    let loaded = read(Some(&imported.config), Path::new(""), &[], None);
    let spec =
        json!(loaded.spec.unwrap_or_else(|| panic!("{:?}\n{}", loaded.findings, imported.config)));
    for (place, expected) in [
        ("/name", json!("my-lab-2")),
        ("/aws/ssh_allowed_cidrs", json!(["198.51.100.0/24"])),
        ("/aws/tags/grant", json!("研究 7")),
        ("/aws/controller/elastic_ip", json!(true)),
        ("/aws/controller/ami", json!(null)),
        ("/aws/groups/gpu-small/instance_type", json!(["g6.xlarge", "g5.xlarge"])),
        ("/aws/groups/gpu-small/max", json!(10)),
        ("/aws/groups/gpu-small/spot", json!(true)),
        ("/aws/groups/gpu-small/idle_timeout", json!("25m")),
        ("/aws/groups/gpu-large-one/count", json!(1)),
        ("/aws/groups/gpu-large-one/partitions", json!(["gpu"])),
        (
            "/aws/groups/gpu-large-one/iam_policies/0",
            json!("arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess"),
        ),
        ("/aws/groups/mpi/count", json!(2)),
        ("/aws/groups/mpi/efa", json!(true)),
        ("/aws/groups/mpi/placement_group", json!(true)),
        ("/aws/groups/mpi/hyperthreading", json!(false)),
        ("/partitions/gpu/settings", json!({ "PriorityTier": "2" })),
        ("/slurm/settings", json!({ "MaxArraySize": "5000" })),
        ("/storage/~1scratch/ebs/throughput", json!(500)),
        ("/storage/~1work/efs/id", json!("fs-0aa11bb2")),
        ("/accounting/database/port", json!(3307)),
        ("/users/directory/base", json!("dc=corp,dc=example,dc=org")),
        ("/users/directory/uri/0", json!("ldaps://dc1.example.org")),
        ("/hooks/on_node_start/0/args", json!(["it's", "a: b # c", "007", "null"])),
        ("/hooks/on_node_configured/1/partitions", json!(["gpu"])),
    ] {
        assert_eq!(spec.pointer(place), Some(&expected), "{place}\n{}", imported.config);
    }
}

#[test]
fn all_else_is_named() {
    let imported = import(FILE, "lab").unwrap();
    let paths = [
        "Image",
        "HeadNode.Ssh.KeyName",
        "HeadNode.Dcv",
        "Scheduling.SlurmSettings.CustomSlurmSettings[1]",
        "Scheduling.SlurmSettings.CustomSlurmSettings[2]",
        "Scheduling.SlurmQueues[gpu].ComputeResources[small].SpotPrice",
        "Future",
    ];
    for path in ["Image (Os, CustomAmi)", "SlurmctldPort", "SpotPrice", "Dcv"] {
        assert!(imported.config.contains(path), "{path}");
    }
    let expected = paths.map(|path| format!("`{path}`"));
    let found: Vec<_> = messages(&imported, Code::NotImported)
        .iter()
        .filter_map(|it| it.split(' ').next())
        .collect();
    assert_eq!(found, expected);
}

#[test]
fn placeholders_stay_visible() {
    let file = FILE.replace("eu-west-1\n", "${REGION}\n").replace("MaxCount: 3", "MaxCount: '{N}'");
    let imported = import(&file, "lab").unwrap();
    assert!(imported.config.contains("region: \"${REGION}\"  # CHANGE THIS"));
    assert!(imported.config.contains("max: \"{N}\"  # CHANGE THIS"));
    assert_eq!(messages(&imported, Code::Placeholder).len(), 2);
}

#[test]
fn other_files_are_refused() {
    for text in
        ["name: lab", "[cluster default]", &FILE.replace("Scheduler: slurm", "Scheduler: awsbatch")]
    {
        assert!(import(text, "lab").is_err(), "{text}");
    }
}

const SITE: &str = "
Region: us-east-1
HeadNode: { InstanceType: t2.large, Networking: { SubnetId: subnet-0aa11bb2 } }
LoginNodes: { Pools: [{ Name: door, Count: 2, InstanceType: m5.large, Networking: { SubnetIds: [subnet-0aa11bb2] } }] }
Scheduling:
  Scheduler: slurm
  SlurmQueues:
    - Name: block
      CapacityType: CAPACITY_BLOCK
      Networking: { SubnetIds: [subnet-0cc33dd4] }
      Iam: { S3Access: [{ BucketName: results, EnableWriteAccess: true }, { BucketName: data }] }
      ComputeResources:
        - { Name: p4, InstanceType: p4d.24xlarge, MinCount: 2, MaxCount: 2, CapacityReservationTarget: { CapacityReservationId: cr-0123456789abcdef0 } }
SharedStorage:
  - { Name: fsx, MountDir: fsx, StorageType: FsxLustre, FsxLustreSettings: { StorageCapacity: 1200, ImportPath: 's3://data' } }
";

#[test]
fn subnets_reservations_lustre_and_login_nodes_arrive() {
    let imported = import(SITE, "site").unwrap();
    let config = imported.config.replace("0.0.0.0/0", "192.0.2.0/24");
    let loaded = read(Some(&config), Path::new(""), &[], None);
    let spec = json!(loaded.spec.unwrap_or_else(|| panic!("{:?}\n{config}", loaded.findings)));
    for (place, expected) in [
        ("/aws/controller/instance_type", json!(["t3.large"])),
        ("/aws/groups/block/subnets", json!(["subnet-0cc33dd4"])),
        ("/aws/groups/block/capacity_reservation", json!("cr-0123456789abcdef0")),
        ("/aws/groups/block/max", json!(2)),
        ("/aws/groups/block/buckets", json!({ "results": "write", "data": "read" })),
        ("/aws/groups/door/roles", json!(["login"])),
        ("/aws/groups/door/count", json!(2)),
        ("/storage/~1fsx/lustre/s3/0/url", json!("s3://data")),
    ] {
        assert_eq!(spec.pointer(place), Some(&expected), "{place}\n{spec:#}");
    }
    let warnings = messages(&imported, Code::ImportDiffers).join("\n");
    for words in ["open to the whole internet", "t2.large", "/fsx stays, and is billed"] {
        assert!(warnings.contains(words), "{warnings}");
    }
}
