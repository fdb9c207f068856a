//! What a node says of its cards, in its field `Extra`. shell/health-gpus.sh writes it.

use std::collections::BTreeMap;

const PREFIX: &str = "cluster1 ";
/// A node repeats itself every two minutes.
const FRESH_SECONDS: u64 = 300;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    /// In seconds since 1970.
    pub at: u64,
    /// Slurm's numbers of the cards that jobs held then. `None` from a node of version 0.2.0.
    pub held_cards: Option<Vec<usize>>,
    /// By nvidia-smi's index.
    pub cards: BTreeMap<usize, CardSample>,
    pub strays: Vec<Stray>,
    /// Some of the held packages that have an update waiting.
    pub held_updates: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CardSample {
    pub use_percent: u8,
    /// `None`, like the next, for a card that shares the host's memory.
    pub used_mib: Option<u64>,
    pub total_mib: Option<u64>,
    /// For how long every sample has been under 5%.
    pub idle_seconds: u64,
}

/// A process on a card that is in no job.
#[derive(Clone, Debug, PartialEq)]
pub struct Stray {
    pub card: usize,
    pub pid: u32,
    pub used_mib: Option<u64>,
    pub user: String,
    pub name: String,
}

impl Samples {
    /// `None` if the field holds something else, such as a site's own text.
    pub(super) fn parse(extra: &str) -> Option<Self> {
        let mut samples = Self::default();
        for (key, value) in
            extra.strip_prefix(PREFIX)?.split(' ').filter_map(|it| it.split_once('='))
        {
            match (key, Vec::from_iter(value.split(',')).as_slice()) {
                ("at", [at]) => samples.at = at.parse().ok()?,
                ("card", [index, use_percent, used, total, busy_at]) => {
                    let sample = CardSample {
                        use_percent: use_percent.parse().ok()?,
                        used_mib: used.parse().ok(),
                        total_mib: total.parse().ok(),
                        idle_seconds: samples.at.saturating_sub(busy_at.parse().ok()?),
                    };
                    samples.cards.insert(index.parse().ok()?, sample);
                }
                ("stray", [card, pid, used, user, name]) => samples.strays.push(Stray {
                    card: card.parse().ok()?,
                    pid: pid.parse().ok()?,
                    used_mib: used.parse().ok(),
                    user: (*user).into(),
                    name: (*name).into(),
                }),
                ("held", _) => samples.held_cards = Some(super::jobs::card_numbers(value)),
                ("updates", names) => samples
                    .held_updates
                    .extend(names.iter().filter(|it| !it.is_empty()).map(|it| (*it).to_owned())),
                _ => {}
            }
        }
        Some(samples)
    }

    /// `now` is by the controller's clock.
    pub fn is_fresh(&self, now: u64) -> bool {
        now.saturating_sub(self.at) < FRESH_SECONDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sites_own_text_is_no_sample() {
        let samples = Samples::parse(
            "cluster1 at=5000 card=1,0,512,24576,3000 stray=1,77,,ada,python held=gpu:a:2(IDX:0,2) card=2,96,,,5000 later=x updates=",
        )
        .unwrap();
        assert_eq!(
            samples.cards[&1],
            CardSample {
                use_percent: 0,
                used_mib: Some(512),
                total_mib: Some(24576),
                idle_seconds: 2000
            }
        );
        assert_eq!((samples.cards[&2].use_percent, samples.cards[&2].used_mib), (96, None));
        assert_eq!(samples.held_cards, Some(vec![0, 2]));
        assert_eq!((samples.strays[0].used_mib, &*samples.strays[0].name), (None, "python"));
        assert!(
            samples.held_updates.is_empty() && samples.is_fresh(5100) && !samples.is_fresh(5400)
        );
        assert_eq!(Samples::parse(r#"{"rack": 3}"#), None);
    }
}
