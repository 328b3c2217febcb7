//! Rollouts under real traffic. Those with Spring applications are in `starter`.

mod full;
