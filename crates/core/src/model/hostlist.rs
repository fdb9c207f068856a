//! Slurm's host ranges: `gpu[01-03,7].local`.

/// The most hosts that one pattern, or one config, may name.
pub const MAX_HOSTS: usize = 10_000;
const MAX_PATTERN_BYTES: usize = 1024;

/// Splits at the commas that are outside brackets.
pub fn split(list: &str) -> Vec<&str> {
    let mut inside = false;
    let parts = list.split(move |c| {
        inside = (inside || c == '[') && c != ']';
        c == ',' && !inside
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).collect()
}

/// The names that one pattern stands for, in order.
pub fn expand(pattern: &str) -> Result<Vec<String>, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("a host pattern is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    let wrong = |why: String| format!("`{pattern}` is not a host range: {why}");
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((text, after)) = rest.split_once('[') {
        let (ranges, after) =
            after.split_once(']').ok_or_else(|| wrong("`]` is missing".into()))?;
        let numbers = numbers(ranges, MAX_HOSTS / names.len()).map_err(wrong)?;
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{text}{number}")))
            .collect();
        rest = after;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

fn numbers(ranges: &str, room: usize) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (first.trim(), last.trim());
        let (Ok(from), Ok(to)) = (first.parse::<u32>(), last.parse::<u32>()) else {
            return Err("brackets hold numbers, as in `gpu[01-04,7]`".into());
        };
        if from > to {
            return Err(format!("{from} is greater than {to}"));
        }
        if (to - from) as usize >= room - numbers.len() {
            return Err(format!("it names more than {MAX_HOSTS} hosts"));
        }
        numbers.extend((from..=to).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}

/// Writes `names` briefly, keeping their order.
pub fn fold<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let names: Vec<T> = names.into_iter().collect();
    let parts: Vec<_> = names.iter().map(|name| split_number(name.as_ref())).collect();
    let groups = parts.chunk_by(|a, b| a.0 == b.0 && !a.1.is_empty() && !b.1.is_empty());
    let folded = groups.map(|group| match group {
        [(prefix, number)] => format!("{prefix}{number}"),
        _ => format!("{}[{}]", group[0].0, fold_numbers(group)),
    });
    folded.collect::<Vec<_>>().join(",")
}

fn split_number(name: &str) -> (&str, &str) {
    let (prefix, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    if digits.len() <= 9 { (prefix, digits) } else { (name, "") }
}

fn fold_numbers(group: &[(&str, &str)]) -> String {
    let follows = |a: &str, b: &str| {
        a.parse::<u32>().is_ok_and(|number| format!("{:0width$}", number + 1, width = a.len()) == b)
    };
    let runs = group.chunk_by(|a, b| follows(a.1, b.1)).map(|run| match run {
        [first, .., last] => format!("{}-{}", first.1, last.1),
        _ => run[0].1.to_owned(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_with_padding_and_several_brackets() {
        assert_eq!(expand("g[09-10,3].local").unwrap(), ["g09.local", "g10.local", "g3.local"]);
        assert_eq!(expand("r[1-2]n[1-2]").unwrap(), ["r1n1", "r1n2", "r2n1", "r2n2"]);
        assert_eq!(split("a, g[1,3],b,"), ["a", "g[1,3]", "b"]);
    }

    #[test]
    fn refuses_broken_and_huge_ranges() {
        for pattern in ["g[1-", "g[]", "g[3-1]", "g[a-c]", "g[0-4294967295]", "g[1-101]n[1-100]"] {
            assert!(expand(pattern).is_err(), "{pattern}");
        }
        assert_eq!(expand("g[1-100]n[1-100]").unwrap().len(), MAX_HOSTS);
    }

    #[test]
    fn folding_loses_nothing() {
        let names = ["head", "g8", "g9", "g10", "g012", "g013", "g", "n1", "n99999999999"];
        let folded = fold(names);
        assert_eq!(folded, "head,g[8-10,012-013],g,n1,n99999999999");
        let again: Vec<_> = split(&folded).into_iter().flat_map(|p| expand(p).unwrap()).collect();
        assert_eq!(again, names);
    }
}
