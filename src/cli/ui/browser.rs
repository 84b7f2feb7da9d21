//! Shows a page in the user's browser.

use std::path::Path;
use std::process::{Command, Stdio};

/// Starts the browser, and does not wait for it.
pub(crate) fn open_in_browser(page: &Path) -> Result<(), String> {
    let page = std::path::absolute(page).map_err(|cause| cause.to_string())?;
    let browsers = match variable("BROWSER") {
        Some(browsers) => browsers,
        None if variable("DISPLAY").is_some() || variable("WAYLAND_DISPLAY").is_some() => "xdg-open".into(),
        None => return Err("there is no display".into()),
    };
    let mut failure = String::new();
    // By custom, BROWSER is a list of commands to try, in which %s may stand for the page.
    for browser in browsers.split(':') {
        let words = if Path::new(browser).is_file() { vec![browser] } else { browser.split_whitespace().collect() };
        let Some((program, arguments)) = words.split_first() else { continue };
        let mut command = Command::new(program);
        for argument in arguments {
            command.arg(argument.replace("%s", &page.to_string_lossy()));
        }
        if !browser.contains("%s") {
            command.arg(&page);
        }
        match command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
            Ok(_) => return Ok(()),
            Err(cause) => failure = format!("{program} does not start: {cause}"),
        }
    }
    Err(failure)
}

/// The value of an environment variable, unless it is blank.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
