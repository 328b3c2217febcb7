//! Authentication and authorisation, which are the same on every Muster server.

mod authenticator;
mod caller;
mod directory;
mod grants;
mod guesses;
mod oidc;
mod revocation;
mod user;
mod who_am_i;

pub(crate) use authenticator::Authenticator;
pub use authenticator::Users;
pub use caller::{Caller, Denied};
pub(crate) use directory::Members;
pub use grants::{Grant, Grants};
pub use guesses::{Guesses, TooManyGuesses};
pub use oidc::{Group, OidcSettings};
pub use user::User;
pub(crate) use who_am_i::WhoAmI;
