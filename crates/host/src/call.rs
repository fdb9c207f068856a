//! Calls of shell functions, as types. The macro [`calls!`](crate::calls!) declares them.

use std::any::Any;

/// A file of POSIX shell functions.
pub struct ShellFile {
    pub name: &'static str,
    pub text: &'static str,
    /// The files whose functions or variables it uses, besides `common.sh`.
    pub needs: &'static [&'static ShellFile],
}

/// What the answer of a call that succeeds is sure to have.
#[derive(Clone, Copy)]
pub enum Promise {
    Sections(&'static [&'static str]),
    /// Nothing, and it may end the script early.
    MayExit,
}

/// A shell function with its arguments. It has no `Debug`, because those can hold a secret.
pub trait Call: Any + Send + Sync {
    fn file(&self) -> &'static ShellFile;
    fn function(&self) -> &'static str;
    fn arguments(&self) -> Vec<&str>;
    fn promise(&self) -> Promise;
}

impl ShellFile {
    /// Adds the file and all that it needs to `files`, each once.
    pub fn add_to(&'static self, files: &mut Vec<&'static Self>) {
        if !files.iter().any(|it| std::ptr::eq(*it, self)) {
            files.push(self);
            self.needs.iter().for_each(|it| it.add_to(files));
        }
    }
}

/// Declares shell files, and those of their functions that Rust calls.
///
/// ```text
/// calls! {
///     slurm in "slurm.sh" needs [disks] {
///         drain_nodes(nodes, reason);
///         cancel_some(; jobs);            // after `;`, any number of arguments
///         show_nodes() -> "nodes";        // an answer without this section is an error
///         require_controller() or_exit;   // it may end the script early, with success
///     }
/// }
/// ```
///
/// Each file becomes a module with an enum `Call`, and a function that makes each variant. It also
/// gets a test that the file has those functions, and that `needs` is complete.
#[macro_export]
macro_rules! calls {
    (@promise or_exit) => { $crate::call::Promise::MayExit };
    (@promise $($section:literal)*) => { $crate::call::Promise::Sections(&[$($section),*]) };
    ($($module:ident in $path:literal $(needs [$($need:ident),+])? {
        $($function:ident($($word:ident),* $(; $rest:ident)?) $(-> $($section:literal)+)? $($exit:ident)?;)*
    })+) => { $crate::call::paste! { $(
        pub mod $module {
            pub static FILE: $crate::call::ShellFile = $crate::call::ShellFile {
                name: $path,
                text: include_str!($path),
                needs: &[$($(&super::$need::FILE),+)?],
            };

            #[derive(Clone)]
            pub enum Call {
                $([<$function:camel>] { $($word: String,)* $($rest: Vec<String>)? },)*
            }

            $(pub fn $function(
                $($word: impl std::fmt::Display,)*
                $($rest: impl IntoIterator<Item: std::fmt::Display>)?
            ) -> Call {
                Call::[<$function:camel>] {
                    $($word: $word.to_string(),)*
                    $($rest: $rest.into_iter().map(|it| it.to_string()).collect())?
                }
            })*

            impl $crate::call::Call for Call {
                fn file(&self) -> &'static $crate::call::ShellFile {
                    &FILE
                }

                fn function(&self) -> &'static str {
                    match *self { $(Self::[<$function:camel>] { .. } => stringify!($function),)* }
                }

                fn arguments(&self) -> Vec<&str> {
                    match *self {
                        $(Self::[<$function:camel>] { $(ref $word,)* $(ref $rest)? } => {
                            std::iter::empty::<&String>()$(.chain([$word]))*$(.chain($rest))?.map(String::as_str).collect()
                        })*
                    }
                }

                fn promise(&self) -> $crate::call::Promise {
                    match *self {
                        $(Self::[<$function:camel>] { .. } => $crate::calls!(@promise $($($section)+)? $($exit)?),)*
                    }
                }
            }

            #[test]
            fn is_declared_as_it_is() {
                $crate::fixtures::check_shell_file(&FILE, &[$(stringify!($function)),*], &[$($($($section,)+)?)*]);
            }
        }
    )+ } };
}

#[doc(hidden)]
pub use pastey::paste;
