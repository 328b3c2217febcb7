//! The configuration that `muster up` serves when it is given none.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::Path,
};

use anyhow::Context;

const FILES: [(&str, &str); 5] = [
    ("application.yml", include_str!("../sample-config/application.yml")),
    ("storefront.yml", include_str!("../sample-config/storefront.yml")),
    ("shopper.yml", include_str!("../sample-config/shopper.yml")),
    ("orders.yml", include_str!("../sample-config/orders.yml")),
    ("payments.yml", include_str!("../sample-config/payments.yml")),
];

/// Writes the sample files that `folder` lacks. They are there to be edited, so none is overwritten.
pub(crate) fn unpack(folder: &Path) -> anyhow::Result<()> {
    let write_all = || {
        fs::create_dir_all(folder)?;
        for (name, text) in FILES {
            match File::create_new(folder.join(name)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                file => file?.write_all(text.as_bytes())?,
            }
        }
        std::io::Result::Ok(())
    };
    write_all()
        .with_context(|| format!("cannot write the sample configuration to {}", folder.display()))
}

/// Commits a few versions of the sample, so that the dashboard has a history to show. The second does not parse.
pub(crate) fn commit(folder: &Path) -> anyhow::Result<()> {
    let with_orders =
        |orders| FILES.map(|(name, text)| (name, if name == "orders.yml" { orders } else { text }));
    let commits = [
        ("Open the shop", with_orders("limits:\n  max-items: 3\n").into()),
        ("Allow larger orders", with_orders("limits:\n  max-items: [5\n").into()),
        ("Mend the limit on orders", FILES.into()),
    ];
    muster_config::seed_repository(folder, &commits)
        .context("cannot commit the sample configuration")
}
