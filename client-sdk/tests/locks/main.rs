//! Locks as an application uses them. Those that need Redis or ZooKeeper are in `tests/interop`.

mod attribute;
mod rules;
mod store;
