//! Rollouts under real traffic, and beside real stores. Those with Spring applications are in `starter`.

mod composite;
mod full;
