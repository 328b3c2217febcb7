//! Macros for the methods that the SDK's handles and builders would otherwise each spell out.

/// Implements `Debug` with only the listed fields, for a type whose others are closures, secrets or too large to show.
macro_rules! partial_debug {
    ($name:ident $(<$($parameter:tt),+>)? $(, $label:ident = self $(.$field:tt)+)*) => {
        impl$(<$($parameter),+>)? std::fmt::Debug for $name$(<$($parameter),+>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($label), &self$(.$field)+))*
                    .finish_non_exhaustive()
            }
        }
    };
}

/// Defines a builder's methods that only assign to its fields. Each takes `self` and returns it.
macro_rules! setters {
    ($(
        $(#[$attribute:meta])*
        pub fn $name:ident($($argument:ident: $type:ty),*) { $($($field:ident).+ = $value:expr);+ }
    )+) => {$(
        $(#[$attribute])*
        pub fn $name(mut self, $($argument: $type),*) -> Self {
            $(self.$($field).+ = $value;)+
            self
        }
    )+};
}

pub(crate) use partial_debug;
pub(crate) use setters;
