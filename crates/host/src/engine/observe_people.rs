//! What a host says of people's accounts, homes, directory entries and associations.

use std::collections::{HashMap, HashSet};

use crate::{names::ACCOUNT, remote::Answer, resource::Membership};

#[derive(Default)]
pub(super) struct People {
    /// The local ones.
    pub(super) accounts: HashMap<String, Account>,
    /// The local ones, each with its members.
    pub(super) groups: HashMap<String, HashSet<String>>,
    /// Those who have a process that began in a login.
    pub(super) sessions: HashSet<String>,
    pub(super) home_owners: HashMap<String, u32>,
    /// The lines of each, by its name.
    pub(super) entries: HashMap<String, HashSet<String>>,
    /// Those in our account, by person.
    pub(super) associations: HashMap<String, Association>,
    /// Those who can submit jobs under any account.
    pub(super) submitters: HashSet<String>,
    /// The GPUs for each person, by the name of each QOS that limits them.
    pub(super) qos_limits: HashMap<String, u32>,
}

pub(super) struct Account {
    pub(super) home: String,
    pub(super) expiry: String,
}

pub(super) struct Association {
    pub(super) barred: bool,
    pub(super) gpus: Option<u32>,
}

impl People {
    pub(super) fn parse(answer: &Answer) -> Self {
        let pairs = |section| answer.text(section).lines().filter_map(|line| line.split_once(':'));
        let expiries: HashMap<_, _> = pairs("expiries").collect();
        let account = |(name, home): (&str, &str)| {
            let expiry = expiries.get(name).copied().unwrap_or_default().to_owned();
            (name.to_owned(), Account { home: home.into(), expiry })
        };
        let entry = |text: &str| {
            let name = text.lines().next()?.strip_prefix("dn: ")?;
            Some((name.to_owned(), text.lines().map(str::to_owned).collect()))
        };
        let members = |list: &str| list.split(',').map(str::to_owned).collect();
        Self {
            accounts: pairs("people").map(account).collect(),
            groups: pairs("members").map(|(name, list)| (name.into(), members(list))).collect(),
            sessions: answer.text("sessions").lines().map(str::to_owned).collect(),
            home_owners: pairs("homes")
                .filter_map(|(path, uid)| Some((path.into(), uid.parse().ok()?)))
                .collect(),
            entries: answer.text("entries").split("\n\n").filter_map(entry).collect(),
            submitters: answer.text("associations").lines().filter_map(submitter).collect(),
            qos_limits: answer
                .text("qos")
                .lines()
                .filter_map(|line| {
                    let (name, limits) = line.split_once('|')?;
                    Some((name.to_owned(), gpus_in(limits)?))
                })
                .collect(),
            associations: answer.text("associations").lines().filter_map(association).collect(),
        }
    }

    pub(super) fn has(&self, Membership { person, group }: &Membership) -> bool {
        self.groups.get(group.as_str()).is_some_and(|members| members.contains(person.as_str()))
    }
}

fn submitter(line: &str) -> Option<String> {
    let mut fields = line.split('|').skip(1);
    fields.next().filter(|_| fields.next() != Some("0")).map(str::to_owned)
}

fn association(line: &str) -> Option<(String, Association)> {
    let [ACCOUNT, person, submits, resources] = line.split('|').collect::<Vec<_>>()[..] else {
        return None;
    };
    let gpus = gpus_in(resources);
    (!person.is_empty()).then(|| (person.to_owned(), Association { barred: submits == "0", gpus }))
}

fn gpus_in(limits: &str) -> Option<u32> {
    limits.split(',').find_map(|limit| limit.strip_prefix("gres/gpu=")?.parse().ok())
}
