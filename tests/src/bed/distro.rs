//! The systems that test hosts run, and their images, which are cached outside the checkout.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

const BUILD_IMAGE: &str = include_str!("../../shell/build-image.sh");
const INSTALL_INTO: &str = include_str!("../../shell/install-into.sh");
const BUILD_CLOUD_IMAGE: &str = include_str!("../../shell/build-cloud-image.sh");
const BUILD_INSTALLED_IMAGE: &str = include_str!("../../shell/build-installed-image.sh");
const BUILD_DRIVER_ARCHIVE: &str = include_str!("../../shell/build-driver-archive.sh");
const DOWNLOAD_PROMTOOL: &str = include_str!("../../shell/download-promtool.sh");
const DOWNLOAD_WHEELS: &str = include_str!("../../shell/download-wheels.sh");
const BUILD_EFS_IMAGE: &str = include_str!("../../shell/build-efs-image.sh");
const BUILD_VM_IMAGE: &str = include_str!("../../shell/build-vm-image.sh");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Distro {
    Debian12,
    Debian13,
    Ubuntu2404,
}

pub(super) fn cache() -> PathBuf {
    std::env::var_os("CLUSTER_TESTBED_CACHE").unwrap_or("/var/cache/cluster-testbed".into()).into()
}

impl Distro {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn suite(self) -> &'static str {
        match self {
            Self::Debian12 => "bookworm",
            Self::Debian13 => "trixie",
            Self::Ubuntu2404 => "noble",
        }
    }

    /// Named after its recipe, so that a changed recipe makes a new one.
    fn cached(self, kind: &str, recipe: &[&str]) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        recipe.hash(&mut hasher);
        cache().join(format!("{}-{kind}-{:016x}", self.name(), hasher.finish()))
    }

    pub(super) fn image(self) -> PathBuf {
        self.cached("container", &[BUILD_IMAGE])
    }

    pub(super) fn cloud_image(self) -> PathBuf {
        self.cached("cloud", &[BUILD_IMAGE, INSTALL_INTO, BUILD_CLOUD_IMAGE])
    }

    /// The bare system with Slurm's packages.
    pub(super) fn installed_image(self) -> PathBuf {
        self.cached("installed", &[BUILD_IMAGE, INSTALL_INTO, BUILD_INSTALLED_IMAGE])
    }

    pub(super) fn installed_cloud_image(self) -> PathBuf {
        let recipe = [BUILD_IMAGE, INSTALL_INTO, BUILD_CLOUD_IMAGE, BUILD_INSTALLED_IMAGE];
        self.cached("installed-cloud", &recipe)
    }

    pub(super) fn efs_image(self) -> PathBuf {
        self.cached("efs", &[BUILD_IMAGE, INSTALL_INTO, BUILD_EFS_IMAGE])
    }

    pub(super) fn vm_image(self) -> PathBuf {
        self.cached("vm", &[BUILD_IMAGE, INSTALL_INTO, BUILD_CLOUD_IMAGE, BUILD_VM_IMAGE])
    }

    pub(super) fn driver_archive(self) -> PathBuf {
        self.cached("driver", &[BUILD_IMAGE, INSTALL_INTO, BUILD_DRIVER_ARCHIVE])
    }

    pub(crate) fn prepare_driver_archive(self) -> Result<()> {
        self.extend(&self.driver_archive(), BUILD_DRIVER_ARCHIVE, &[self.suite()])
    }

    pub(super) fn wheels(self) -> PathBuf {
        self.cached("wheels", &[DOWNLOAD_WHEELS])
    }

    pub(crate) fn prepare_wheels(self) -> Result<()> {
        let version = match self {
            Self::Debian12 => "3.11",
            Self::Ubuntu2404 => "3.12",
            Self::Debian13 => "3.13",
        };
        build(
            &self.wheels(),
            DOWNLOAD_WHEELS,
            &[&super::python("cloud")?.to_string_lossy(), version],
        )
    }

    pub(crate) fn promtool(self) -> PathBuf {
        Self::Debian13.cached("promtool", &[DOWNLOAD_PROMTOOL]).join("promtool")
    }

    pub(crate) fn prepare_promtool(self) -> Result<()> {
        build(self.promtool().parent().unwrap(), DOWNLOAD_PROMTOOL, &[])
    }

    pub(crate) fn prepare_image(self) -> Result<()> {
        build(&self.image(), BUILD_IMAGE, &[self.suite()])
    }

    pub(crate) fn prepare_installed_image(self) -> Result<()> {
        let bare = self.image();
        self.extend(&self.installed_image(), BUILD_INSTALLED_IMAGE, &[&bare.to_string_lossy()])
    }

    pub(crate) fn prepare_cloud_image(self) -> Result<()> {
        let cloud = self.cloud_image();
        self.extend(&cloud, BUILD_CLOUD_IMAGE, &[])?;
        self.extend(
            &self.installed_cloud_image(),
            BUILD_INSTALLED_IMAGE,
            &[&cloud.to_string_lossy()],
        )
    }

    /// With that of the server behind EFS.
    pub(crate) fn prepare_vm_image(self) -> Result<()> {
        self.prepare_cloud_image()?;
        self.extend(&self.efs_image(), BUILD_EFS_IMAGE, &[])?;
        let kernel = if self == Self::Ubuntu2404 {
            "linux-image-virtual"
        } else {
            "linux-image-cloud-amd64"
        };
        let cloud = self.cloud_image();
        self.extend(&self.vm_image(), BUILD_VM_IMAGE, &[&cloud.to_string_lossy(), kernel])
    }

    /// Builds on the bare system.
    fn extend(self, directory: &Path, recipe: &str, arguments: &[&str]) -> Result<()> {
        self.prepare_image()?;
        let image = self.image();
        let image = image.to_string_lossy();
        build(directory, &[INSTALL_INTO, recipe].concat(), &[&[&*image], arguments].concat())
    }
}

fn build(directory: &Path, recipe: &str, arguments: &[&str]) -> Result<()> {
    if directory.exists() {
        return Ok(());
    }
    eprintln!("Building {}; this is done once and takes a minute or two.", directory.display());
    let partial = directory.with_extension("partial");
    if partial.exists() {
        fs_err::remove_dir_all(&partial)?;
    }
    fs_err::create_dir_all(&partial)?;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", recipe, "sh"]).arg(&partial).args(arguments);
    ensure!(
        command.status()?.success(),
        "building {} failed; is its package archive reachable?",
        directory.display()
    );
    Ok(fs_err::rename(partial, directory)?)
}
