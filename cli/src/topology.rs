//! `warrener topology`: a file's needs as definitions and permissions, and a check of the broker against them.

use crate::{
    EXIT_ALERT,
    args::{Connection, InVhost, Topology},
    output::{self, Output, safe},
    web,
};
use anyhow::{Context, Result};
use reqwest::Url;
use serde_json::{Value, json};
use std::{path::Path, process::ExitCode, time::Duration};
use warrener::{Inspector, config::Config};

pub async fn run(command: Topology, connection: &Connection, output: &mut Output) -> Result<ExitCode> {
    match command {
        Topology::Check { file, management } => return check(&file, management.as_deref(), connection, output).await,
        Topology::Export(args) => {
            let (config, vhost) = load(args, connection)?;
            let definitions = config.topology().definitions(&vhost);
            output.either(&definitions, format_args!("{definitions:#}"))?;
        }
        Topology::Permissions(args) => {
            let (config, vhost) = load(args, connection)?;
            permissions(&config, &vhost, output)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The file, and the virtual host that is meant.
fn load(InVhost { file, vhost }: InVhost, connection: &Connection) -> Result<(Config, String)> {
    let config = Config::load(file)?;
    let vhost = vhost.map_or_else(|| connection.over(config.broker()).vhost(), Ok)?;
    Ok((config, vhost))
}

fn permissions(config: &Config, vhost: &str, output: &mut Output) -> Result<()> {
    let topology = config.topology();
    let worker = if config.declares() {
        "A worker that declares the topology. With declare = false it needs less."
    } else {
        "A worker that declares nothing."
    };
    for (role, comment, grants) in [
        ("worker", worker, topology.worker_permissions(config.declares())),
        ("operator", "An operator who reads, replays and purges dead letters.", topology.operator_permissions()),
    ] {
        let [vhost, configure, write, read] = [vhost, &grants.configure, &grants.write, &grants.read]
            .map(|word| format!("'{}'", word.replace('\'', r"'\''")));
        let command = format!("# {comment}\nrabbitmqctl set_permissions -p {vhost} {role} {configure} {write} {read}");
        output.either(
            &json!({ "role": role, "configure": grants.configure, "write": grants.write, "read": grants.read }),
            command,
        )?;
    }
    Ok(())
}

async fn check(
    file: &Path,
    management: Option<&str>,
    connection: &Connection,
    output: &mut Output,
) -> Result<ExitCode> {
    let config = Config::load(file)?;
    let mut inspector = Inspector::connect(config.topology().clone(), connection.over(config.broker())).await?;
    let mut findings = inspector.check().await?;
    match management {
        Some(url) => {
            let (queues, bindings) =
                tokio::try_join!(fetch(url, "queues", inspector.vhost()), fetch(url, "bindings", inspector.vhost()))?;
            findings.extend(config.topology().audit(&queues, &bindings));
        }
        None => output::note("Bindings and policies are not checked, since they need --management."),
    }
    inspector.close().await;
    for finding in &findings {
        output.either(finding, format_args!("{}: {}", safe(&finding.name), safe(&finding.problem)))?;
    }
    if findings.is_empty() && !output.json {
        output.line("The broker matches the file.")?;
    }
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { EXIT_ALERT.into() })
}

/// No error from here quotes the URL, which holds a password.
async fn fetch(management: &str, what: &str, vhost: &str) -> Result<Vec<Value>> {
    const FORM: &str =
        "--management takes http://USER:PASSWORD@HOST:15672, with an account that has the tag monitoring";
    let mut url = Url::parse(management).ok().context(FORM)?;
    url.path_segments_mut().ok().context(FORM)?.pop_if_empty().extend(["api", what, vhost]);
    let client = web::client_for(&url);
    let answer = async {
        client.build()?.get(url).timeout(Duration::from_secs(60)).send().await?.error_for_status()?.bytes().await
    };
    let body = answer.await.map_err(reqwest::Error::without_url).context(FORM)?;
    serde_json::from_slice(&body).ok().context("the answer is not from RabbitMQ's management API").context(FORM)
}
