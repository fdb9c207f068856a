//! The `cluster` that the controller and the login nodes get: whether it fits there, and sending it.

use std::{
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use cluster_core::model::secret::digest;
use cluster_host::remote::QUERY_DEADLINE;

use crate::prelude::*;

/// That of Ubuntu 24.04.
const USUAL_LIBC: u32 = 39;
/// Where a program's header and the names of the symbols that it needs are.
const HEAD_BYTES: usize = 4 << 20;
/// Of each end, as `show_program_sample` reads them.
const SAMPLE_BYTES: u64 = 1 << 16;
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) struct Program {
    path: PathBuf,
    /// The config names it, so no other build will do.
    is_named: bool,
    /// Read only when a host may need it.
    whole: OnceLock<Result<Whole>>,
}

struct Whole {
    bytes: Vec<u8>,
    digest: String,
}

impl Program {
    /// The one that `spec` names, or else `own`. A steward must have one, so there this program is the last resort.
    pub(super) fn chosen(spec: &Spec, own: Option<&Path>) -> Option<Self> {
        let named = spec.binary.as_ref();
        let for_steward =
            || spec.has_steward().then(|| std::env::current_exe().unwrap_or_default());
        let path = named.map(|it| it.resolve()).or(own.map(Path::to_owned)).or_else(for_steward)?;
        Some(Self { path, is_named: named.is_some(), whole: OnceLock::new() })
    }

    /// Says before anything is billed that it can't be a steward. `architecture` is as `uname -m` has it.
    pub(super) fn unfit_for_steward(
        &self,
        spec: &Spec,
        architecture: Option<&str>,
    ) -> Option<Finding> {
        let libc = (!spec.steward_has_own_image()).then_some(USUAL_LIBC);
        self.require_fit(architecture, libc).err().map(|it| for_steward(it).about(spec, "binary"))
    }

    /// As [`cluster_host::facts::Facts::program_sample`].
    pub(super) fn sample(&self) -> io::Result<String> {
        let (mut file, mut ends) = (fs_err::File::open(&self.path)?, Vec::new());
        for start in [0, file.metadata()?.len().saturating_sub(SAMPLE_BYTES)] {
            file.seek(SeekFrom::Start(start))?;
            file.by_ref().take(SAMPLE_BYTES).read_to_end(&mut ends)?;
        }
        Ok(digest(ends))
    }

    fn whole(&self) -> Result<&Whole> {
        let read = || {
            let bytes = fs_err::read(&self.path)
                .map_err(|error| Finding::error(Code::SourceUnreadable, error.to_string()))?;
            Ok(Whole { digest: digest(&bytes), bytes })
        };
        self.whole.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    fn unfit(&self, why: &str) -> Finding {
        let remedy = format!(
            "set `binary` to a Linux build of `cluster` {VERSION} for the host's processor; `cargo xtask dist` makes one"
        );
        Finding::error(Code::UnfitBinary, format!("{} {why}", self.path.display())).remedy(remedy)
    }

    fn require_fit(&self, architecture: Option<&str>, libc: Option<u32>) -> Result<()> {
        misfit(&self.whole()?.bytes, architecture, libc).map_or(Ok(()), |why| Err(self.unfit(&why)))
    }

    /// Whether `host` lacks it. Fails if it does not fit there.
    pub(super) async fn is_due(&self, host: &Remote, is_steward: bool) -> Result<bool> {
        let script = Script::of(calls::program::show_program());
        let answer = host.query("looking for its `cluster`", script).await?;
        // Or two admins who have each built a release would replace each other's.
        let is_same_release =
            !VERSION.contains('-') && answer.text("version") == format!("cluster {VERSION}");
        if is_same_release && !is_steward && !self.is_named {
            return Ok(false);
        }
        let libc = answer.text("libc").strip_prefix("glibc 2.").and_then(|it| it.parse().ok());
        self.require_fit(answer.section("machine"), libc)?;
        Ok(answer.text("digest") != self.whole()?.digest)
    }

    pub(super) async fn install(&self, host: &Remote, is_steward: bool) -> Result<()> {
        let Whole { bytes, digest } = self.whole()?;
        let size = bytes.len().to_string();
        let script = Script::strict().call(calls::program::receive_program(
            &size,
            digest,
            VERSION,
            if is_steward { "steward" } else { "" },
        ));
        let (mut shell, doing) = (host.start(Privilege::Root, script).await?, "sending `cluster`");
        // Before that, the shell could take the program for more of its script.
        let answer =
            host.read_until(&mut *shell, doing, QUERY_DEADLINE, |name| name == "ready").await?;
        if !answer.succeeded {
            return Err(Finding::error(Code::StepFailed, format!("{doing} failed"))
                .log(&answer.last_words())
                .on(&host.label));
        }
        for piece in bytes.chunks(1 << 18) {
            shell.send(piece).await?;
        }
        let answer = host.read_until(&mut *shell, doing, QUERY_DEADLINE, |_| false).await?;
        match answer.succeeded {
            true => Ok(()),
            false => {
                Err(self.unfit("does not work there").log(&answer.last_words()).on(&host.label))
            }
        }
    }
}

/// Adds why a program that does not fit is an error.
pub(super) fn for_steward(mut finding: Finding) -> Finding {
    if finding.code == Code::UnfitBinary {
        finding.message.insert_str(0, "the controller must run `cluster` itself, and ");
    }
    finding
}

/// Why the program `bytes` can't run on such a host. `libc` is the N of glibc 2.N.
fn misfit(bytes: &[u8], architecture: Option<&str>, libc: Option<u32>) -> Option<String> {
    let own = match (bytes.starts_with(b"\x7fELF"), bytes.get(18..20)) {
        (true, Some([0x3e, 0])) => "x86_64",
        (true, Some([0xb7, 0])) => "aarch64",
        _ => return Some("is not a program for Linux on x86-64 or arm64".into()),
    };
    if let Some(wanted) = architecture.filter(|wanted| *wanted != own) {
        return Some(format!("is for {own}, not {wanted}"));
    }
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(HEAD_BYTES)]);
    let versions =
        head.split('\0').filter_map(|name| name.strip_prefix("GLIBC_2.")?.parse::<u32>().ok());
    let (needs, has) = versions.max().zip(libc)?;
    (needs > has).then(|| format!("needs glibc 2.{needs}, but the host has 2.{has}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_fits_by_its_processor_and_its_libc() {
        let fit = |bytes: &[u8], architecture, libc| {
            misfit(bytes, Some(architecture), Some(libc)).map_or(Ok(()), Err)
        };
        let elf =
            [b"\x7fELF", &[0; 14][..], b"\x3e\0\0GLIBC_2.2.5\0GLIBC_2.38\0GLIBC_2.4\0"].concat();
        assert_eq!(fit(&elf, "x86_64", 39), Ok(()));
        assert!(
            fit(&elf, "x86_64", 36)
                .unwrap_err()
                .ends_with("needs glibc 2.38, but the host has 2.36")
        );
        assert!(fit(&elf, "aarch64", 39).unwrap_err().ends_with("is for x86_64, not aarch64"));
        assert!(
            fit(b"\xcf\xfa\xed\xfe", "aarch64", 39)
                .unwrap_err()
                .contains("not a program for Linux")
        );
    }
}
