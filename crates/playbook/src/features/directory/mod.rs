//! A directory of people: OpenLDAP on the controller, and SSSD on every node.

use cluster_core::{
    model::secret::{DIRECTORY_HOST, SecretName, digest},
    spec::{LdapSchema, OutsideDirectory, UserDirectory, inputs::passwords},
};
use cluster_host::facts::PersonIds;

use super::prelude::*;
use crate::cluster::people::RosterEntry;

pub const DATA: &str = "/var/lib/cluster/directory";
/// Not the cluster's name, so that the passwords outlast a new one. The shell has it too.
const BASE: &str = "dc=cluster";
const SERVER: UnitName = units::LDAP_SERVER;
const SERVER_CONFIG: &str = "/etc/ldap/cluster-slapd.conf";
const AUTHORITIES: &str = "/etc/ldap/cluster-ca.pem";
const RESET: &str = "/usr/local/sbin/cluster-passwd";
pub const DIRECTORY_PASSWORD: PasswordName = PasswordName("Directory");
const CLIENT: UnitName = units::SSSD;

pub(super) const FEATURE: Feature = Feature {
    resources: &[
        (Stage::Base, add_server_unit),
        (Stage::Base, add_client),
        (Stage::Servers, add_server),
    ],
    packages,
    paths: &[PASSWORD.path, RESET, "/etc/systemd/system/slapd.service"],
    passwords: &[PASSWORD],
    logs: &[Log { rank: 90, name: "directory", source: LogSource::Journal(&[CLIENT, SERVER]) }],
    grants,
    ..Feature::NONE
};

const PASSWORD: Password = Password {
    name: DIRECTORY_PASSWORD,
    source: |spec| {
        Some(Source::Password("the directory's", spec.users.outside()?.bind_password.as_ref()?))
    },
    quote: Some(passwords::for_sssd),
    path: "/etc/sssd/sssd.conf",
    prefix: "ldap_default_authtok = ",
};

fn grants(spec: &Spec, grants: &mut Grants) {
    let (verb, name) = match &spec.users.directory {
        UserDirectory::Files => return,
        UserDirectory::Ldap => ("turns off", "the LDAP server with its passwords".into()),
        UserDirectory::Outside(it) => ("shuts out the people of", it.base.to_string()),
    };
    grants.add("users", LossKind::Login, verb, name);
}

impl NodeContext<'_> {
    fn is_directory_server(&self) -> bool {
        self.spec.users.directory == UserDirectory::Ldap && self.node.has(Role::Controller)
    }
}

fn packages(context: &NodeContext) -> Vec<Package> {
    let users = &context.spec.users;
    let has_directory = users.directory != UserDirectory::Files;
    needed([
        (packages::SSSD, has_directory),
        (packages::LDAP_CLIENT, has_directory && context.node.has(Role::Controller)),
        (packages::LDAP_SERVER, context.is_directory_server()),
        (packages::AUTHORITIES, users.outside().is_some_and(|outside| outside.ca.is_none())),
    ])
}

/// Comes before the packages: it replaces the package's unit, which would serve a sample at once.
fn add_server_unit(context: &NodeContext, resources: &mut NodeResources) {
    if !context.is_directory_server() {
        return;
    }
    // AppArmor lets slapd write only in /var/lib/ldap. Its uid can differ on a new machine.
    let unit = format!(
        "[Unit]\nDescription=The cluster's directory of people\nConditionPathExists={SERVER_CONFIG}\n\
         RequiresMountsFor={DATA}\nAfter=network.target\nBefore=sssd.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nExecStartPre=chown -hR openldap: {DATA} /run/slapd\n\
         ExecStart=/usr/sbin/slapd -d none -u openldap -g openldap -f {SERVER_CONFIG} -h \"ldaps:/// ldapi:///\"\n\
         BindPaths={DATA}:/var/lib/ldap\nRuntimeDirectory=slapd\nLimitNOFILE=65536\n\
         Restart=on-failure\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n"
    );
    resources.prepare.push(unit_file(SERVER, &unit));
}

/// The nodes learn the certificate from the probe that ends the first round.
fn add_server(context: &NodeContext, resources: &mut NodeResources) {
    if !context.is_directory_server() {
        return;
    }
    let key = SecretName::DirectoryKey;
    let owner = "openldap";
    resources.prepare.extend([
        file(key.path().as_str(), Content::Secret(key), Access { owner, mode: 0o400 }, &[SERVER]),
        directory(DATA, Access { owner, mode: 0o700 }),
        settings_file(SERVER_CONFIG, &server_config(context), &[SERVER]),
        service(SERVER, ServiceState::Running),
    ]);
    resources.configure.push(executable(RESET, include_str!("cluster-passwd.sh"), &[]));
    let entry = |name: String, classes, attributes| {
        Resource::DirectoryEntry(DirectoryEntry { name, classes, attributes })
    };
    resources.configure.push(entry(BASE.into(), &["domain"], vec![("dc", "cluster".into())]));
    for unit in ["people", "groups"] {
        resources.configure.push(entry(
            format!("ou={unit},{BASE}"),
            &["organizationalUnit"],
            vec![("ou", unit.into())],
        ));
    }
    for member @ RosterEntry { name, ids, .. } in &context.cluster.roster.members {
        let Some(PersonIds { uid, gid, home }) = ids else { continue };
        let group = vec![("cn", name.to_string()), ("gidNumber", gid.to_string())];
        let person = [
            ("uid", name.to_string()),
            ("uidNumber", uid.to_string()),
            ("homeDirectory", home.to_string()),
            ("loginShell", "/bin/bash".into()),
            ("shadowExpire", if context.is_locked(member) { "1" } else { "-1" }.into()),
        ];
        let classes = &["account", "posixAccount", "shadowAccount"];
        resources.configure.extend([
            entry(
                format!("uid={name},ou=people,{BASE}"),
                classes,
                [&group, person.as_slice()].concat(),
            ),
            entry(format!("cn={name},ou=groups,{BASE}"), &["posixGroup"], group),
        ]);
    }
}

/// Root on the controller manages it over the socket, so there is no admin's password.
fn server_config(context: &NodeContext) -> String {
    let key = SecretName::DirectoryKey.path();
    let nodes = |who: &str, right: &str| {
        let nodes = context.cluster.nodes.iter().flat_map(|node| node.source_addresses());
        join(nodes.map(|address| format!("  by {who}peername.ip={address} {right}\n")), "")
    };
    format!(
        "include /etc/ldap/schema/core.schema\ninclude /etc/ldap/schema/cosine.schema\n\
         include /etc/ldap/schema/nis.schema\nmodulepath /usr/lib/ldap\nmoduleload back_mdb\n\
         TLSCertificateFile {key}\nTLSCertificateKeyFile {key}\nloglevel 0\nsizelimit unlimited\n\
         password-hash {{CRYPT}}\npassword-crypt-salt-format \"$6$rounds=100000$%.16s\"\n\n\
         database mdb\nsuffix \"{BASE}\"\ndirectory /var/lib/ldap\nmaxsize 1073741824\n\
         rootdn \"gidNumber=0+uidNumber=0,cn=peercred,cn=external,cn=auth\"\n\
         index objectClass,uid,uidNumber,gidNumber,cn,memberUid eq\n\
         access to attrs=userPassword\n  by self =xw\n{}access to *\n{}",
        nodes("anonymous ", "auth"),
        nodes("", "read")
    )
}

fn add_client(context: &NodeContext, resources: &mut NodeResources) {
    let cluster = context.cluster;
    let (authorities, source, password) = match &cluster.spec.users.directory {
        UserDirectory::Files => return,
        UserDirectory::Ldap => (
            Some(format!("{}\n", cluster.directory_certificate).as_bytes().into()),
            format!(
                "ldap_uri = ldaps://{DIRECTORY_HOST}\nldap_search_base = {BASE}\naccess_provider = ldap\n\
                 ldap_access_order = expire\nldap_account_expire_policy = shadow\n# Restarts when it moves from {}\n",
                cluster.controller.address
            ),
            false,
        ),
        UserDirectory::Outside(outside) => (
            outside.ca.as_ref().map(|ca| cluster.materials.get(ca)),
            outside_source(context, outside),
            outside.bind_password.is_some(),
        ),
    };
    let trusted = if authorities.is_some() { AUTHORITIES } else { SYSTEM_AUTHORITIES };
    resources
        .configure
        .extend(authorities.map(|pem| plain_file(AUTHORITIES, Content::Bytes(pem), &[CLIENT])));
    // SSSD has a cache for each name of a domain, and another directory must not find this one's.
    let domain = format!("cluster-{}", &digest(source.lines().take(2).collect::<String>())[..8]);
    // An account that was looked for in vain must be found once it is made.
    let text = format!(
        "{HEADER}[sssd]\ndomains = {domain}\n\n[nss]\nentry_negative_timeout = 0\nmemcache_timeout = 30\n\n\
         [domain/{domain}]\nid_provider = ldap\ncache_credentials = true\nentry_cache_timeout = 300\n\
         offline_timeout = 5\noffline_timeout_max = 30\noffline_timeout_random_offset = 5\n\
         ldap_network_timeout = 3\nldap_id_use_start_tls = true\nldap_tls_reqcert = demand\n\
         ldap_tls_cacert = {trusted}\n{source}"
    );
    let settings = match password {
        true => PASSWORD.file(&text, "root", &[CLIENT]),
        false => file(
            PASSWORD.path,
            Content::Text(text),
            Access { owner: "root", mode: 0o600 },
            &[CLIENT],
        ),
    };
    resources.configure.extend([
        // From 2.10 its unit would change the mode that older ones insist on.
        drop_in(CLIENT, "", "ExecStartPre=\n"),
        settings,
    ]);
    resources.service(CLIENT, ServiceState::Running);
}

fn outside_source(context: &NodeContext, outside: &OutsideDirectory) -> String {
    let OutsideDirectory { uri, base, bind_dn, schema, access_filter, .. } = outside;
    let mut text = format!(
        "ldap_uri = {}\nldap_search_base = {base}\nldap_schema = {schema}\nldap_referrals = false\n\
         default_shell = /bin/bash\nfallback_homedir = {}/%u\n",
        join(uri, ", "),
        context.spec.homes()
    );
    if *schema == LdapSchema::Ad {
        text += "ldap_id_mapping = true\ncase_sensitive = false\n";
    }
    text.extend(
        context.spec.users.home.iter().map(|home| format!("override_homedir = {home}/%u\n")),
    );
    let listed = join(context.cluster.roster.unlocked().map(|member| &member.name), ", ");
    text += &match access_filter {
        Some(filter) => format!("access_provider = ldap\nldap_access_filter = {filter}\n"),
        // An empty list would admit everyone.
        None if listed.is_empty() => "access_provider = deny\n".into(),
        None => format!("access_provider = simple\nsimple_allow_users = {listed}\n"),
    };
    text.extend(bind_dn.iter().map(|name| format!("ldap_default_bind_dn = {name}\n")));
    text
}
