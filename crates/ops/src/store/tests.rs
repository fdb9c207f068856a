use cluster_core::model::finding::Code;
use cluster_host::{engine::Manifest, stored};
use cluster_playbook::cluster::{
    link::{CloudNote, GatewayCopy, cloud_spec},
    people::GivenIds,
};
use serde_json::{Value, json};

use super::record::Record;

fn value(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn sample(path: &str) -> String {
    fs_err::read_to_string(format!("formats/{path}.json")).unwrap()
}

/// The samples were written by the release that brought the format in, and never change.
#[test]
fn every_released_format_opens_whole() {
    for kind in ["1/", "1/aws-", "1/site-", "1/elastic-", "2/", "2/identity-", "2/hybrid-", "3/"] {
        let text = sample(&format!("{kind}record"));
        let record = Record::parse(&text, None).unwrap();
        assert_eq!(value(&stored::text(&record)), value(&text), "{kind}");
        assert_eq!(json!(record.spec()), json!(record)["config"], "{kind}");
    }
    for kind in ["1/", "1/aws-", "1/site-", "1/elastic-", "2/"] {
        let text = sample(&format!("{kind}manifest"));
        assert_eq!(
            value(&stored::text(&stored::parse::<Manifest>(&text).unwrap())),
            value(&text),
            "{kind}"
        );
    }
    let text = sample("2/revisions");
    let revisions = stored::parse::<super::revisions::Revisions>(&text).unwrap();
    assert!(revisions.revisions.iter().all(|it| it.spec().is_some()));
    assert_eq!(value(&stored::text(&revisions)), value(&text));
    let text = sample("2/overview");
    assert_eq!(
        stored::text(&stored::parse::<cluster_playbook::cluster::Overview>(&text).unwrap()),
        text
    );
    let text = sample("1/cloud");
    let note = stored::parse::<CloudNote>(&text).unwrap();
    assert!(value(&stored::text(&note)) == value(&text) && cloud_spec(&note.config).is_ok());
    let text = sample("1/gateway");
    let copy = stored::parse::<GatewayCopy>(&text).unwrap();
    assert!(value(&stored::text(&copy)) == value(&text) && cloud_spec(&copy.config).is_ok());
    for text in ["1/people", "2/people"].map(sample) {
        assert_eq!(stored::text(&stored::parse::<GivenIds>(&text).unwrap()), text);
    }
    let text = sample("1/people-copy");
    let copy = stored::parse::<super::people_copy::PeopleCopy>(&text).unwrap();
    assert_eq!(stored::text(&copy), text);
    let spec = Record::parse(&sample("3/record"), None).unwrap().spec();
    assert_eq!(copy.applied_to(&spec), Some(spec));
}

#[test]
fn withheld_urls_come_back_for_root_only() {
    let (record, urls) = (sample("2/site-record"), sample("1/urls"));
    let config = |urls| json!(Record::parse(&record, urls).unwrap().spec()).to_string();
    assert!(config(Some(&urls)).contains("web.sh?token=s3cret"));
    assert!(!config(None).contains("s3cret"));
}

#[test]
fn a_newer_format_is_refused_whatever_it_holds() {
    let newer = r#"{"format": 4, "nodes": "other"}"#;
    assert_eq!(Record::parse(newer, None).unwrap_err().code, Code::NewerFormat);
    assert_eq!(stored::parse::<Manifest>(r#"{"format": 4}"#).unwrap_err().code, Code::NewerFormat);
}

/// The JSON pointer of every object in `value`.
fn objects(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, _)> = match value {
        Value::Object(entries) => {
            entries.iter().map(|(key, it)| (key.replace('/', "~1"), it)).collect()
        }
        Value::Array(items) => (0..).map(|it: u32| it.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let below = children.into_iter().flat_map(|(key, it)| objects(it, &format!("{at}/{key}")));
    value.is_object().then(|| at.to_owned()).into_iter().chain(below).collect()
}

#[test]
fn a_key_of_a_later_release_is_never_dropped() {
    type Reader = fn(&str) -> Result<String, Code>;
    let record: Reader = |it| Ok(stored::text(&Record::parse(it, None).map_err(|it| it.code)?));
    let manifest: Reader =
        |it| Ok(stored::text(&stored::parse::<Manifest>(it).map_err(|it| it.code)?));
    let ledger: Reader =
        |it| Ok(stored::text(&stored::parse::<GivenIds>(it).map_err(|it| it.code)?));
    for (name, read) in [
        ("1/site-record", record),
        ("1/elastic-record", record),
        ("1/site-manifest", manifest),
        ("2/identity-record", record),
        ("2/manifest", manifest),
        ("1/people", ledger),
    ] {
        let whole = value(&sample(name));
        for place in objects(&whole, "") {
            let mut newer = whole.clone();
            newer.pointer_mut(&place).unwrap()["later_key"] = json!({ "a": 1 });
            // Where keys are the user's own names, this one is a wrong value.
            let has_free_keys = [
                "uids",
                "gids",
                "homes",
                "listed_by",
                "settings",
                "storage",
                "files",
                "tags",
                "groups",
            ];
            let is_free = has_free_keys.iter().any(|it| place.ends_with(it));
            match read(&newer.to_string()) {
                Err(Code::NewerFormat) => {}
                Err(Code::BadAnswer) if is_free => {}
                other => panic!("{name} at {place}: {other:?}"),
            }
        }
    }
}
