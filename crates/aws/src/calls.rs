//! Every call that we make. None can be sent without being here, and `iam-policy` is made from
//! this list.

/// What a policy can limit a call to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Read,
    /// Makes a resource out of nothing, with our tags on it.
    Create,
    /// Makes an instance or a volume with our tags, from what has our tags or is named in the config.
    Launch,
    /// Makes [another kind of resource](Call::makes) with our tags, in or from what has our tags.
    Derive,
    /// Involves only what has our tags.
    Tagged,
    /// As `Tagged`, but it may involve what the config names.
    Borrowing,
    /// Acts on a VPC's main route table, which AWS makes without tags.
    Route,
    /// Acts on the roles and profiles under our path.
    Path,
    /// Makes such a role or gives it rights, which needs the permissions boundary.
    Grant,
    /// Reads the boundary, or a policy that the config lists.
    Policy,
    /// Changes the boundary. Only an administrator of the account may.
    Admin,
    /// Reads an object or a secret that the config names.
    Named,
    /// Asks about a bucket that a Lustre link names.
    Bucket,
    /// Acts on the cluster's log group.
    LogGroup,
    /// Only the controller makes it, and only in that log group.
    Steward,
    /// Only the controller makes it, to count what is spent.
    Meter,
    /// Makes the role that EC2 itself needs for spot instances.
    SpotRole,
}

/// The part of the config that calls for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Always,
    OwnNetwork,
    ElasticIp,
    Gateway,
    Budget,
    Efa,
    Placement,
    Snapshot,
    Efs,
    OwnEfs,
    Role,
    Profile,
    /// The steward's role must name the role in a profile of the user's.
    UsersProfile,
    Steward,
    Elastic,
    Spot,
    Logs,
    Reservation,
    Lustre,
    OwnLustre,
    LustreLinks,
    /// A role gets a policy that we write.
    RolePolicy,
    /// A role gets a policy that the config lists.
    ListedPolicy,
}

macro_rules! first_name {
    ($first:ident $($other:ident)?) => {
        stringify!($first)
    };
}

/// After `as` comes AWS's own name for a call, where two services have one of that name.
macro_rules! calls {
    ($($service:literal { $($need:ident { $($scope:ident [$($name:ident $(as $wire:ident)?),+])+ })+ })+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Call { $($($($($name,)+)+)+)+ }

        impl Call {
            pub(crate) const ALL: &[(Self, Scope, Need)] =
                &[$($($($((Self::$name, Scope::$scope, Need::$need),)+)+)+)+];

            pub(crate) fn action(self) -> &'static str {
                match self { $($($($(Self::$name => concat!($service, ":", first_name!($($wire)? $name)),)+)+)+)+ }
            }
        }
    };
}

calls! {
    "ec2" {
        Always {
            Read [
                DescribeAddresses, DescribeImages, DescribeInstances, DescribeInstanceTypeOfferings,
                DescribeInstanceTypes, DescribeInternetGateways, DescribeKeyPairs,
                DescribeNetworkInterfaces, DescribePlacementGroups, DescribeRouteTables,
                DescribeRegions, DescribeSecurityGroups, DescribeSubnets, DescribeVolumes,
                DescribeVolumesModifications, DescribeVpcs
            ]
            Create [ImportKeyPair]
            Tagged [
                AuthorizeSecurityGroupIngress, CreateTags, DeleteKeyPair, DeleteSecurityGroup,
                DeleteTags, DeleteVolume, GetConsoleOutput, ModifyVolume,
                RevokeSecurityGroupIngress, StartInstances, StopInstances,
                TerminateInstances
            ]
            Borrowing [AttachVolume, DetachVolume, ModifyInstanceAttribute]
            Launch [CreateVolume, RunInstances]
            Derive [CreateSecurityGroup]
        }
        OwnNetwork {
            Create [CreateInternetGateway, CreateVpc]
            Tagged [
                AttachInternetGateway, DeleteInternetGateway, DeleteSubnet, DeleteVpc,
                DetachInternetGateway
            ]
            Derive [CreateSubnet]
            Route [CreateRoute]
        }
        ElasticIp {
            Create [AllocateAddress]
            Tagged [AssociateAddress, DisassociateAddress, ReleaseAddress]
        }
        Gateway {
            Tagged [AssociateRouteTable, DeleteRouteTable, DisassociateRouteTable]
            Derive [CreateRouteTable]
            Route [DeleteRoute]
        }
        Elastic { Tagged [DeregisterImage] Derive [CreateImage] }
        Budget {
            Read [DescribeInstanceCreditSpecifications, DescribePrefixLists]
            Tagged [ModifyInstanceCreditSpecification]
        }
        Efa { Tagged [AuthorizeSecurityGroupEgress] Borrowing [ModifyNetworkInterfaceAttribute] }
        Placement { Create [CreatePlacementGroup] Tagged [DeletePlacementGroup] }
        Reservation { Read [DescribeCapacityReservations] }
        Spot { Read [GetEbsDefaultKmsKeyId] Meter [DescribeSpotPriceHistory] }
        Snapshot { Read [DescribeSnapshots] }
        Profile {
            Read [DescribeIamInstanceProfileAssociations]
            Tagged [AssociateIamInstanceProfile, DisassociateIamInstanceProfile]
        }
    }
    "elasticfilesystem" {
        Efs {
            Read [DescribeFileSystems, DescribeLifecycleConfiguration, DescribeMountTargets]
            Borrowing [CreateMountTarget, DeleteMountTarget]
        }
        OwnEfs {
            Create [CreateFileSystem]
            Tagged [DeleteFileSystem, PutLifecycleConfiguration, TagResource, UpdateFileSystem]
        }
    }
    "fsx" {
        Lustre { Read [DescribeLustre as DescribeFileSystems] }
        OwnLustre {
            Read [DescribeDataRepositoryAssociations, DescribeDataRepositoryTasks]
            Create [CreateLustre as CreateFileSystem]
            Tagged [
                DeleteDataRepositoryAssociation, DeleteLustre as DeleteFileSystem,
                TagLustre as TagResource, UpdateDataRepositoryAssociation
            ]
            Borrowing [CreateDataRepositoryTask]
        }
        LustreLinks { Derive [CreateDataRepositoryAssociation] }
    }
    "logs" {
        Always { Read [DescribeLogGroups] LogGroup [DeleteLogGroup, ListTagsForResource] }
        Logs {
            LogGroup [CreateLogGroup, PutRetentionPolicy]
            Steward [CreateLogStream, PutLogEvents]
        }
    }
    "pricing" { Always { Read [GetProducts] } }
    "servicequotas" { Always { Read [GetServiceQuota] } }
    "s3" {
        Always { Named [GetObject] }
        LustreLinks { Bucket [HeadBucket as ListBucket, GetBucketNotification] }
    }
    "secretsmanager" { Always { Named [GetSecretValue] } }
    "iam" {
        Role {
            Read [ListInstanceProfiles, ListPolicies, ListRoles]
            Path [
                AddRoleToInstanceProfile, CreateInstanceProfile, DeleteInstanceProfile, DeleteRole,
                DeleteRolePolicy, DetachRolePolicy, GetRole, GetRolePolicy,
                ListAttachedRolePolicies, RemoveRoleFromInstanceProfile
            ]
            Grant [CreateRole, PutRolePermissionsBoundary]
            Policy [GetPolicy, GetPolicyVersion]
            Admin [
                CreatePolicy, CreatePolicyVersion, DeletePolicy, DeletePolicyVersion,
                ListPolicyVersions
            ]
        }
        UsersProfile { Read [GetInstanceProfile] }
        RolePolicy { Grant [PutRolePolicy] }
        ListedPolicy { Grant [AttachRolePolicy] }
        Spot { Read [ListServiceRoles as ListRoles] SpotRole [CreateServiceLinkedRole] }
    }
}

impl Call {
    /// The kinds of resource that it makes, as ARNs name them, where it also involves others.
    pub(crate) fn makes(self) -> &'static [&'static str] {
        match self {
            Self::RunInstances => &["instance", "network-interface", "volume"],
            Self::CreateVolume => &["volume"],
            Self::CreateImage => &["image", "snapshot"],
            Self::CreateRouteTable => &["route-table"],
            Self::CreateSecurityGroup => &["security-group"],
            Self::CreateSubnet => &["subnet"],
            Self::CreateDataRepositoryAssociation => &["association"],
            _ => &[],
        }
    }

    /// These take no token, so a repeat makes a second resource.
    pub(crate) fn duplicates(self) -> bool {
        matches!(self, Self::CreateVpc | Self::CreateInternetGateway | Self::AllocateAddress)
    }
}
