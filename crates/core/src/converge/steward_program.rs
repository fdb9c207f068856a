//! The `cluster` that the controller runs: whether it fits there, and putting it there.

use std::path::PathBuf;

use crate::{
    host::{
        remote::{QUERY_DEADLINE, Remote},
        script::{self, Script},
    },
    model::{
        change::{Action, Change},
        finding::{Code, Finding, Result},
        secret::digest,
    },
    playbook::steward::PROGRAM,
    sites::transport::Privilege,
    spec::{Spec, StewardSource},
};

/// That of Ubuntu 24.04.
const USUAL_LIBC: u32 = 39;
/// Where a program's header and the names of the symbols that it needs are.
const HEAD_BYTES: usize = 4 << 20;

pub(super) struct Program {
    path: PathBuf,
    bytes: Vec<u8>,
    digest: String,
}

impl Program {
    /// `architecture` is the controller's, as `uname -m` has it.
    pub(super) fn read(spec: &Spec, architecture: Option<&str>) -> Result<Self> {
        let StewardSource { path: given, has_own_image } = spec.steward_source();
        let path = given.map_or_else(std::env::current_exe, |path| Ok(path.resolve()));
        let read = path.and_then(|path| Ok((fs_err::read(&path)?, path)));
        let (bytes, path) =
            read.map_err(|error| Finding::error(Code::SourceUnreadable, error.to_string()))?;
        let program = Self { path, digest: digest(&bytes), bytes };

        program.require_fit(architecture, (!has_own_image).then_some(USUAL_LIBC))?;
        Ok(program)
    }

    fn unfit(&self, why: &str) -> Finding {
        let message =
            format!("the controller must run `cluster` itself, and {} {why}", self.path.display());
        let remedy = format!(
            "name a Linux build of version {} for its processor in `{}`; `cargo xtask dist` makes one",
            env!("CARGO_PKG_VERSION"),
            StewardSource::KEY
        );
        Finding::error(Code::UnfitBinary, message).remedy(remedy)
    }

    /// `libc` is the N of glibc 2.N.
    fn require_fit(&self, architecture: Option<&str>, libc: Option<u32>) -> Result<()> {
        let own = match (self.bytes.starts_with(b"\x7fELF"), self.bytes.get(18..20)) {
            (true, Some([0x3e, 0])) => "x86_64",
            (true, Some([0xb7, 0])) => "aarch64",
            _ => return Err(self.unfit("is not a program for Linux on x86-64 or arm64")),
        };
        if let Some(wanted) = architecture.filter(|wanted| *wanted != own) {
            return Err(self.unfit(&format!("is for {own}, not {wanted}")));
        }
        let head = String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(HEAD_BYTES)]);
        let versions =
            head.split('\0').filter_map(|name| name.strip_prefix("GLIBC_2.")?.parse::<u32>().ok());
        match versions.max().zip(libc).filter(|(needs, has)| needs > has) {
            Some((needs, has)) => Err(self.unfit(&format!("needs glibc 2.{needs}, not 2.{has}"))),
            None => Ok(()),
        }
    }

    /// `None` if the controller has it already.
    pub(super) async fn change(&self, controller: &Remote) -> Result<Option<Change>> {
        let script = Script::new(script::STEWARD).run("show_program");
        let answer = controller.query("looking for its `cluster`", script).await?;
        let libc = answer.text("libc").strip_prefix("glibc 2.").and_then(|it| it.parse().ok());
        self.require_fit(answer.section("machine"), libc)?;
        let change = Change::new(&controller.label, Action::Install, format!("file {PROGRAM}"));
        Ok((answer.text("digest") != self.digest).then_some(change))
    }

    pub(super) async fn install(&self, controller: &Remote) -> Result<()> {
        let arguments = [&self.bytes.len().to_string(), &self.digest, env!("CARGO_PKG_VERSION")];
        let script = Script::strict(script::STEWARD).call("receive_program", arguments);
        let (mut shell, doing) =
            (controller.start(Privilege::Root, script).await?, "sending `cluster`");
        // Before that, the shell could take the program for more of its script.
        controller.read_until(&mut *shell, doing, QUERY_DEADLINE, |name| name == "ready").await?;
        for piece in self.bytes.chunks(1 << 18) {
            shell.send(piece).await?;
        }
        let answer = controller.read_until(&mut *shell, doing, QUERY_DEADLINE, |_| false).await?;
        match answer.succeeded {
            true => Ok(()),
            false => Err(self
                .unfit("does not work there")
                .log(&answer.last_words())
                .on(&controller.label)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_fits_by_its_processor_and_its_libc() {
        let fit = |bytes: &[u8], architecture, libc| {
            let program = Program { path: "c".into(), bytes: bytes.into(), digest: String::new() };
            program.require_fit(Some(architecture), Some(libc)).map_err(|it| it.message)
        };
        let elf =
            [b"\x7fELF", &[0; 14][..], b"\x3e\0\0GLIBC_2.2.5\0GLIBC_2.38\0GLIBC_2.4\0"].concat();
        assert_eq!(fit(&elf, "x86_64", 39), Ok(()));
        assert!(fit(&elf, "x86_64", 36).unwrap_err().ends_with("needs glibc 2.38, not 2.36"));
        assert!(fit(&elf, "aarch64", 39).unwrap_err().ends_with("is for x86_64, not aarch64"));
        assert!(
            fit(b"\xcf\xfa\xed\xfe", "aarch64", 39)
                .unwrap_err()
                .contains("not a program for Linux")
        );
    }
}
