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
        "Scheduling.SlurmQueues[mpi].Networking.SubnetIds",
        "SharedStorage[fast]",
        "Future",
    ];
    for path in ["Image (Os, CustomAmi)", "FsxLustre", "SlurmctldPort", "SpotPrice", "Dcv"] {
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
