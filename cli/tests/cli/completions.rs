use std::process::Command;

use anyhow::{Result, ensure};

use crate::support::muster;

#[tokio::test]
async fn each_shell_has_a_script() -> Result<()> {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = muster("completions").arg(shell).out().await?;
        ensure!(script.contains("hash-password") && script.contains("no-decrypt"), "{shell}");
    }
    Ok(())
}

#[tokio::test]
async fn bash_completes_commands_flags_and_values() -> Result<()> {
    // What bash does at a press of the tab key, with the line's words as the arguments.
    const TAB: &str = r#"
        source "$0"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _muster muster "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
        echo "${COMPREPLY[@]}"
    "#;
    let script = tempfile::NamedTempFile::new()?;
    std::fs::write(&script, muster("completions bash").out().await?)?;
    for (line, offered) in [
        ("muster ha", "hash-password"),
        ("muster hash-password --h", "--help"),
        ("muster config c", "check compare"),
        ("muster config check --no", "--no-decrypt"),
        ("muster instances --status dr", "draining"),
    ] {
        let mut bash = Command::new("bash");
        let output = bash.args(["-c", TAB]).arg(script.path()).args(line.split(' ')).output()?;
        assert_eq!(str::from_utf8(&output.stdout)?.trim(), offered, "{line}: {output:?}");
    }
    Ok(())
}
