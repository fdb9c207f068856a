//! What a config takes away from the cluster's, and whether its author can have meant that.

use std::collections::BTreeMap;

use cluster_core::spec::{Source, inputs::materials::Materials};
use cluster_playbook::grants::{Grant, Grants};

use crate::{
    prelude::*,
    session::{OrStop, Session},
    store::{
        record::Record,
        revisions::{Author, Revision, Revisions},
    },
};

const GET_THE_CONFIG: &str =
    "`cluster config` prints the cluster's config; make your change in that config";

/// The losses in going from `record` to `spec`, whose machines lack the nodes `gone`. Warns of a stale file.
pub(super) async fn config_losses(
    session: &mut Session<'_>,
    controller: &Remote,
    record: &Record,
    spec: &Spec,
    materials: &Materials,
    gone: &[&Node],
) -> OrStop<Vec<Loss>> {
    if record.has_config(spec, materials) && gone.is_empty() {
        return Ok(Vec::new());
    }
    let revisions = Revisions::fetch(controller, record).await?.revisions;
    let as_written = spec;
    let (spec, author) = (&spec.with_inline_keys(materials), session.context.author());
    let is_from_init = session.context.file.as_ref().is_some_and(|it| it.is_from_init);
    let (losses, warning) = compare(&revisions, spec, gone, &author, is_from_init);
    let by_age = || record.outdates(session.context.file.as_ref()?, as_written);
    let is_own_edit = revisions.last().is_some_and(|it| it.came_from(&author));
    session.object(warning.or_else(|| by_age().filter(|_| !is_own_edit)));
    Ok(losses)
}

/// The last of `revisions` is the cluster's config.
fn compare(
    revisions: &[Revision],
    spec: &Spec,
    gone: &[&Node],
    author: &Author,
    is_from_init: bool,
) -> (Vec<Loss>, Option<Finding>) {
    let specs: Vec<_> = revisions.iter().filter_map(|it| Some((it, it.spec()?))).collect();
    let grants: Vec<_> = specs.iter().map(|(_, spec)| Grants::of(spec)).collect();
    let (Some(present), new) = (grants.last(), Grants::of(spec)) else { return (Vec::new(), None) };
    // Each with the names under which a revision may have it.
    let mut lost: Vec<_> = present.lost_in(&new).into_iter().map(|it| vec![it]).collect();
    lost.extend(gone.iter().map(|node| vec![Grant::node(&node.name), Grant::node(&node.login)]));

    let statements = spec.statements();
    let distance =
        |index: &usize| specs[*index].1.statements().symmetric_difference(&statements).count();
    let last = specs.len() - 1;
    let nearest = match spec.source {
        Source::HostsFlag => last,
        _ => (0..specs.len()).rev().min_by_key(distance).unwrap_or(last),
    };
    let is_elsewhere = specs[last].0.by.as_ref().is_some_and(|it| it.has_other_file(author));
    let is_unlike = !lost.is_empty()
        && match (is_from_init, is_elsewhere) {
            (true, true) => present.is_much_more_than(&new) || !present.is_like(&new),
            // Even if the cluster began as a starter file.
            (true, false) => !present.is_like(&new),
            (false, true) => !grants[nearest].is_like(&new),
            // The file that was applied last has been changed in its place.
            (false, false) => grants[nearest].sections_lacking_in(&new) > 2,
        };
    let added_by_another = |names: &[Grant]| {
        let first_without =
            (nearest..=last).rev().find(|it| names.iter().all(|name| !grants[*it].has(name)));
        let added_by = first_without.and_then(|it| specs.get(it + 1)?.0.by.as_ref());
        added_by.is_some_and(|it| it.is_other_admin(author))
    };
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for names in &lost {
        let Grant { kind, verb, name, .. } = &names[0];
        groups.entry((*kind, *verb, is_unlike || added_by_another(names))).or_default().push(name);
    }
    let loss = |((kind, verb, needs_yes), names)| {
        let names = if kind == LossKind::Node { hostlist::fold(names) } else { join(names, ", ") };
        Loss::new(kind, format!("{verb} {names}"), needs_yes)
    };
    // Whoever has made every edit since then, in this very file, knows what they undo.
    let undoes_own_edits = nearest < last
        && specs[nearest + 1..].iter().all(|(revision, _)| revision.came_from(author));
    let is_back_at_nearest =
        undoes_own_edits && grants[nearest].is_like(&new) && present.sections_lacking_in(&new) < 2;
    let warning = match (is_unlike && !is_back_at_nearest, nearest == last || undoes_own_edits) {
        (true, _) => Some(format!(
            "this file does not look like an edit of the cluster's config, which is at {}",
            describe(specs[last].0)
        )),
        (false, false) => Some(format!(
            "this file is nearest to revision {}, but the cluster is at {}",
            specs[nearest].0.number,
            describe(specs[last].0)
        )),
        (false, true) => None,
    };
    let warning = warning.map(|it| Finding::warning(Code::OutdatedFile, it).remedy(GET_THE_CONFIG));
    let old = &specs[last].1;
    let fewer = fewer_backups(old, spec).into_iter().chain(fewer_snapshots(old, spec));
    let losses = groups.into_iter().map(loss).chain(fewer);
    (losses.collect(), warning)
}

fn fewer_backups(old: &Spec, new: &Spec) -> Option<Loss> {
    let (old, new) = (old.backups.as_ref()?.keep, new.backups.as_ref()?.keep);
    let message = format!("makes the next backup delete all backups but the newest {new}");
    (new < old).then(|| Loss::routine(LossKind::Data, message))
}

fn fewer_snapshots(old: &Spec, new: &Spec) -> Vec<Loss> {
    let Some((old, new)) = old.snapshots.as_ref().zip(new.snapshots.as_ref()) else {
        return Vec::new();
    };
    let losses = [
        (new.keep < old.keep).then(|| {
            format!("deletes the snapshots that are older than about {} days", new.keep.0)
        }),
        (new.max_file < old.max_file)
            .then(|| format!("leaves files above {} out of new snapshots", new.max_file)),
    ];
    losses.into_iter().flatten().map(|it| Loss::routine(LossKind::Data, it)).collect()
}

fn describe(revision: &Revision) -> String {
    let author = revision.by.as_ref().zip(revision.time());
    format!(
        "revision {}{}",
        revision.number,
        join(author.map(|(by, at)| format!(", applied by {} at {at}", by.name)), "")
    )
}

#[cfg(test)]
mod tests {
    use cluster_core::fixtures::spec_with;
    use serde_json::json;

    use super::*;

    /// Each loss, with `!` if it needs a yes, and then the warning.
    fn outcome(history: &[(&str, &str)], new: &str) -> String {
        let author = |text: &str| {
            let (name, file) = text.split_once(" with ").unwrap_or((text, "cluster.yaml"));
            Author { name: name.into(), home: None, file: Some(file.into()) }
        };
        let revision = |((by, text), number): (&(&str, &str), u64)| Revision {
            number,
            at: None,
            by: Some(author(by)),
            config: json!(spec_with("", text)),
            sources: BTreeMap::new(),
        };
        let revisions: Vec<_> = history.iter().zip(1..).map(revision).collect();
        let (losses, warning) = compare(
            &revisions,
            &spec_with("", new),
            &[],
            &author("me"),
            new.starts_with("# starter"),
        );
        let losses = losses
            .iter()
            .map(|it| format!("{}{}", it.message, if it.needs_yes { "!" } else { "" }));
        join(losses.chain(warning.map(|it| it.message)), "; ")
    }

    const ONE: &str = "users: { accounts: { ada: {} } }";
    const TWO: &str = "users: { accounts: { ada: {}, bob: { sudo: true } } }";

    #[test]
    fn a_person_leaves_the_current_file_unasked() {
        assert_eq!(outcome(&[("her", TWO)], ONE), "locks bob");
        assert_eq!(
            outcome(&[("her", ONE), ("her", TWO)], &TWO.replace("ada: {},", "")),
            "locks ada"
        );
    }

    #[test]
    fn an_older_copy_does_not_undo_another_admins_work() {
        let stale = format!("{ONE}\npackages: [make]");
        let warning = "this file is nearest to revision 1, but the cluster is at revision 2";
        assert_eq!(outcome(&[("me", ONE), ("her", TWO)], &stale), format!("locks bob!; {warning}"));
        assert_eq!(outcome(&[("her", ONE), ("me", TWO)], &stale), "locks bob");
        let elsewhere = [("me", ONE), ("me with other.yaml", TWO)];
        assert_eq!(outcome(&elsewhere, &stale), format!("locks bob; {warning}"));
    }

    #[test]
    fn undoing_ones_own_edit_is_no_mistake() {
        assert_eq!(outcome(&[("me", ONE), ("me", TWO)], ONE), "locks bob");
        assert_eq!(outcome(&[("me", ""), ("me", TWO)], ""), "locks ada, bob");
        // A new starter file in the old one's place looks the same, so this one asks.
        assert_eq!(outcome(&[("me", ""), ("me", TWO)], "# starter"), "locks ada, bob!");
    }

    #[test]
    fn a_starter_file_takes_nothing_unasked() {
        let stops = |history: &[(&str, &str)], new| {
            outcome(history, new).contains("!; this file does not look like")
        };
        assert!(stops(&[("me", TWO)], "# starter") && stops(&[("me with old.yaml", TWO)], ""));
        assert!(!stops(&[("me", TWO)], ""));
        // With one person, only the file's origin tells it from an edit.
        assert!(stops(&[("me with old.yaml", ONE)], "# starter"));
        assert!(!stops(&[("me", ONE)], "# starter") && !stops(&[("me with old.yaml", ONE)], ""));
        let grown = format!("{ONE}\naccounting: {{}}\npartitions: {{ short: {{}} }}");
        assert!(stops(&[("me", &grown)], "") && stops(&[("me", ""), ("me", &grown)], "# starter"));
        // Going back to one's own earlier file is no mistake.
        assert!(!stops(&[("me", ""), ("me", &grown)], ""));
    }
}
