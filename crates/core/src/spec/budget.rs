//! The `budget:` section, and the prices that a config can name.

use std::time::Duration;

use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use super::{
    AwsSpec, InstanceType, Partition, Spec, keywords,
    read::{Node, Reader},
};
use crate::model::{
    finding::{Code, Finding},
    money::{Money, Rate},
    names::closest,
    units::TimeLimit,
};

/// For a launch, a boot and, with no image, the packages.
const TIME_TO_WAKE: Duration = Duration::from_secs(25 * 60);
/// Slurm and the node itself give up this much later than the steward, which can say why.
const AFTER_THE_STEWARD: Duration = Duration::from_secs(120);

/// The name of the price of one GiB that goes to the internet, or to the lab of a hybrid cluster.
pub const TRAFFIC_PRICE: &str = "traffic";
/// The name of the price of one GiB that goes to another zone, with what both ends pay.
pub const ZONE_TRAFFIC_PRICE: &str = "zone-traffic";
/// The name of the price of one GiB of logs.
pub const LOGS_PRICE: &str = "logs";
/// Under a budget, the steward sends no more logs than this in a month.
pub const MONTHLY_LOGS_GIB: u64 = 1;

/// The names in `aws.prices` that are no instance types. All but `ipv4` count as prices by the month.
pub const PRICE_NAMES: [&str; 19] = [
    "ipv4",
    TRAFFIC_PRICE,
    ZONE_TRAFFIC_PRICE,
    LOGS_PRICE,
    "gp3",
    "gp3-iops",
    "gp3-throughput",
    "gp2",
    "io2",
    "io2-iops",
    "st1",
    "sc1",
    "snapshot",
    "efs",
    "lustre-scratch",
    "lustre-125",
    "lustre-250",
    "lustre-500",
    "lustre-1000",
];

keywords!(
    /// What happens to running jobs when the budget is used up.
    #[derive(Default)]
    AtLimit { #[default] Stop = "stop", Finish = "finish" }
);

keywords!(
    /// Where a machine's bytes go, of the places that are billed by the byte.
    Channel { Internet = "internet", Zones = "zones", Lab = "lab", Files = "files" }
);

impl Channel {
    /// The name of the price of one GiB.
    pub fn price_name(self) -> &'static str {
        match self {
            Self::Internet | Self::Lab => TRAFFIC_PRICE,
            Self::Zones => ZONE_TRAFFIC_PRICE,
            Self::Files => "efs",
        }
    }

    /// The bytes that a machine may send before the meter has heard of it. Each is worth a few cents.
    pub fn least_allowance(self) -> u64 {
        if self == Self::Zones { 1 << 30 } else { 128 << 20 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Budget {
    /// The most that a calendar month may cost, by UTC.
    #[serde(serialize_with = "as_written")]
    pub monthly: Money,
    /// The percentage of it from which admins are warned.
    pub warn_at: u8,
    pub at_limit: AtLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct OwnPrice(#[serde(serialize_with = "as_written")] pub Money);

fn as_written<S: Serializer>(amount: &Money, serializer: S) -> Result<S::Ok, S::Error> {
    amount.in_config().serialize(serializer)
}

/// The rate of the thing called `name`, at `amount` for its usual unit of time.
pub fn rate_of(name: &str, amount: Money) -> Rate {
    match name == "ipv4" || name.parse::<InstanceType>().is_ok() {
        true => Rate::hourly(amount),
        false => Rate::monthly(amount),
    }
}

impl Spec {
    /// Whether the steward keeps a ledger of what the cluster costs.
    pub fn is_metered(&self) -> bool {
        self.is_elastic() || self.budget.is_some()
    }

    /// The channels whose bytes the budget counts. None without a budget.
    pub fn channels(&self) -> Vec<Channel> {
        let mut groups = self.aws.iter().flat_map(|it| it.groups.values());
        let all = [
            (Channel::Internet, true),
            (Channel::Zones, groups.any(|it| !it.zones.is_empty() || !it.subnets.is_empty())),
            (Channel::Lab, self.is_hybrid()),
            (Channel::Files, self.storage.values().any(|it| it.is_managed() && !it.is_borrowed())),
        ];
        all.into_iter()
            .filter(|(_, is_used)| *is_used && self.budget.is_some())
            .map(|it| it.0)
            .collect()
    }

    /// The error for a config file whose elastic nodes could cost any amount, unless it says so.
    pub fn missing_budget(&self) -> Option<Finding> {
        let groups = &self.aws.as_ref()?.groups;
        let (name, _) = groups.iter().find(|(_, group)| group.elastic.is_some())?;
        // A record has no places, and its cluster goes on as it is.
        let position = self.place(&format!("aws.groups.{name}.max"))?;
        let message = format!(
            "the group `{name}` launches nodes for jobs, and no `budget` limits their cost"
        );
        let remedy = "add a line such as `budget: { monthly: 500 }`, in US dollars, or `budget: none` to spend without a limit";
        let finding = Finding::error(Code::MissingKey, message).remedy(remedy).at(position);
        (self.budget.is_none() && self.no_budget.is_none()).then_some(finding)
    }

    pub fn time_to_wake(&self) -> Duration {
        TIME_TO_WAKE + self.time_for_hooks()
    }

    pub fn time_for_hooks(&self) -> Duration {
        self.time_for_hooks_on_gateway
            .unwrap_or_else(|| self.hooks.all().map(|hook| hook.timeout.0).sum())
    }

    /// How long a new elastic node may run under a budget, before the steward has given it a lease.
    pub fn first_lease(&self) -> Duration {
        self.time_to_wake() + AFTER_THE_STEWARD
    }
}

const USUAL_WARNING: u8 = 80;

pub(super) fn read(reader: &mut Reader, node: &Node) -> Option<Budget> {
    if let super::read::Value::Text(text) = &node.value {
        let (message, amount) = match text.parse() {
            Ok(Money::ZERO) | Err(_) => (format!("`{text}` is not a budget"), "500"),
            Ok(_) => ("a budget must name its period".into(), &**text),
        };
        let remedy =
            format!("write `budget: {{ monthly: {amount} }}`, or `budget: none` for no limit");
        reader.report(node, Finding::error(Code::InvalidValue, message).remedy(remedy));
        return None;
    }
    reader.section(Some(node), |reader, keys| {
        let monthly = reader.required(node, keys, "monthly", "monthly: 500");
        let monthly = reader.parse_with(monthly, |text| match text.parse()? {
            Money::ZERO => Err("a budget must be more than 0".into()),
            amount => Ok(amount),
        });
        let warn_at = reader.parse_with(keys.get("warn_at"), |text| {
            let percent = text.trim_end_matches('%').parse().ok();
            let percent = percent.filter(|it| (1..=100).contains(it));
            percent.ok_or_else(|| format!("`{text}` is not a whole percentage from 1 to 100"))
        });
        let at_limit = reader.parse(keys.get("at_limit")).unwrap_or_default();
        Some(Budget { monthly: monthly?, warn_at: warn_at.unwrap_or(USUAL_WARNING), at_limit })
    })
}

/// With `finish`, only a job's time limit bounds what it costs.
pub(super) fn require_time_limits(
    reader: &mut Reader,
    node: &Node,
    (budget, aws): (&Budget, &AwsSpec),
    partitions: &super::ssh::Partitions,
) {
    let elastic = aws.groups.values().filter(|group| group.elastic.is_some());
    let has_limit = |it: &Partition| matches!(it.max_time, Some(TimeLimit::Minutes(_)));
    let mut names = elastic.flat_map(|group| &group.partitions);
    let endless = names.find(|name| !partitions.get(*name).is_some_and(has_limit));
    if let Some(name) = endless.filter(|_| budget.at_limit == AtLimit::Finish) {
        let message = format!("with `at_limit: finish`, a job in `{name}` could run for ever");
        let remedy = format!("add `partitions: {{ {name}: {{ max_time: 12h }} }}`");
        reader.report(node, Finding::error(Code::MissingKey, message).remedy(remedy));
    }
}

/// `used` are the instance types of the config.
pub(super) fn prices(
    reader: &mut Reader,
    node: Option<&Node>,
    used: &[&InstanceType],
) -> IndexMap<String, OwnPrice> {
    let known = || PRICE_NAMES.into_iter().chain(used.iter().map(|it| it.as_str()));
    let mut prices = IndexMap::new();
    for entry in reader.entries(node) {
        let name = entry.key;
        let guess = closest(name, known()).map(|it| format!("; did you mean `{it}`?"));
        let guess = guess.unwrap_or_default();
        if !PRICE_NAMES.contains(&name) && name.parse::<InstanceType>().is_err() {
            let all = PRICE_NAMES.join(", ");
            let message = format!("`{name}` is neither an instance type nor one of {all}{guess}");
            reader.invalid(entry.key_node, message);
        } else if !used.is_empty() && known().all(|it| it != name) {
            let message = format!("no machine of this config is a `{name}`{guess}");
            reader.report(entry.key_node, Finding::warning(Code::NoPrice, message));
        }
        prices.extend(reader.parse(Some(entry.value)).map(|it| (name.to_owned(), OwnPrice(it))));
    }
    prices
}
