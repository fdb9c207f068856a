//! One machine: the scripts that it runs, their answers, and the facts read from those.

pub(crate) mod facts;
pub(crate) mod parallel;
pub(crate) mod remote;
pub(crate) mod script;
pub(crate) mod stored;
