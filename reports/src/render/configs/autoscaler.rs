//! A pool's ScaledObject, or its HorizontalPodAutoscaler with the prometheus-adapter rules that feed it.

use serde_json::{Value, json};
use servesim_actors::engine::Role;
use servesim_actors::fleet::{AutoscaleConfig, Controller, Gauge, Keda, KubernetesConfig, Target};
use servesim_actors::policy::scaling::hpa::{Behavior, RateLimit, ScalingRules, Step};
use servesim_scenarios::{Pool, Scenario};
use servesim_sim::Span;

use super::engine::EngineNames;
use super::{Config, ConfigKind, interval, yaml};
use crate::render::deploy;
use crate::text::printable;

/// The default of `--horizontal-pod-autoscaler-sync-period`.
const SYNC_PERIOD: Span = Span::from_millis(15_000);
/// The seconds that a pod gets to exit, once its requests are done.
const EXIT_S: u64 = 30;
const UNKNOWN_MODEL: &str = "MODEL";

/// One pool under Kubernetes.
struct Scaled<'a> {
    scenario: &'a Scenario,
    pool: &'a Pool,
    engine: &'static EngineNames,
    outer: &'a AutoscaleConfig,
    own: &'a KubernetesConfig,
    /// The name of the pool's Deployment.
    name: &'static str,
}

pub fn configs(scenario: &Scenario, pool: &Pool, drain: Span) -> Vec<Config> {
    let Some((outer, _)) = scenario.autoscaler(pool.id) else { return Vec::new() };
    let engine = EngineNames::of(pool);
    let [only, prefilling, decoding] = engine.deployments;
    let (name, replicas) = match (pool.engine.role, &scenario.prefill) {
        (Role::Prefill, _) => (prefilling, "the prefill replicas"),
        (Role::Serve, Some(_)) => (decoding, "the decode replicas"),
        (Role::Serve, None) => (only, "the replicas"),
    };
    let Controller::Kubernetes(own) = &outer.controller else {
        let config = Config::new(
            ConfigKind::Autoscaler,
            format!("The autoscaler of {replicas} has no real equivalent"),
            String::new(),
        );
        let note = "`queue_depth` and `kv_use` exist only in servesim, and Kubernetes would read their targets \
                    differently. Simulate `hpa` or `keda` instead before you deploy.";
        return vec![config.note_if(true, note)];
    };
    let scaled = Scaled { scenario, pool, engine, outer, own, name };
    match own.keda {
        Some(keda) => vec![scaled.with_notes(scaled.scaled_object(keda, replicas), drain)],
        None => vec![scaled.with_notes(scaled.hpa(replicas), drain), scaled.adapter_rules()],
    }
}

impl Scaled<'_> {
    fn scaled_object(&self, keda: Keda, replicas: &str) -> Config {
        let model = self.pool.plan.as_ref().map(|plan| deploy::model(self.scenario, plan, &mut Vec::new()));
        let model = printable(model.as_deref().unwrap_or(UNKNOWN_MODEL));
        let trigger = |target: &Target| {
            let metadata = json!({
                "serverAddress": "PROMETHEUS_URL",
                "query": self.query(target, &model),
                "threshold": decimal(target.each),
                "activationThreshold": decimal(target.activation),
            });
            json!({"type": "prometheus", "metricType": "AverageValue", "metadata": metadata})
        };
        let mut spec = json!({
            "scaleTargetRef": {"name": self.name},
            "minReplicaCount": self.outer.min_replicas,
            "maxReplicaCount": self.outer.max_replicas,
            "pollingInterval": seconds(keda.polling_interval),
            "cooldownPeriod": seconds(keda.cooldown),
        });
        if let Some(own) = &self.own.behavior {
            spec["advanced"] = json!({"horizontalPodAutoscalerConfig": {"behavior": behavior(own)}});
        }
        spec["triggers"] = self.own.targets.iter().map(trigger).collect();
        let object = self.object("keda.sh/v1alpha1", "ScaledObject", spec);
        let queues_requests = self.own.targets.iter().any(|target| target.gauges.contains(&Gauge::GatewayQueue));
        Config::new(ConfigKind::Autoscaler, format!("Scale {replicas} with KEDA"), object)
            .note_if(
                true,
                "Replace PROMETHEUS_URL with Prometheus's address. `model_name` must be the engine's served model \
                 name.",
            )
            .note_if(
                queues_requests,
                "The gateway must queue requests while no replica is up. llm-d does so with its `flowControl` feature \
                 gate, by default for 60 s. That gate also queues requests while the replicas are saturated, which was \
                 not simulated.",
            )
    }

    /// The PromQL for the pool's total. With no replica a gauge has no series, and one empty term would empty the sum.
    fn query(&self, target: &Target, model: &str) -> String {
        let pods = self.scenario.prefill.as_ref().map(|_| format!(r#",pod=~"{}-.*""#, self.name));
        // PromQL reads a JSON string as the same text.
        let labels = format!("model_name={}{}", json!(model), pods.unwrap_or_default());
        let term = |gauge: &Gauge| {
            let total = format!("sum({})", self.series(*gauge, &labels));
            let may_be_empty = self.outer.min_replicas == 0 || *gauge == Gauge::GatewayQueue;
            if may_be_empty { format!("({total} or vector(0))") } else { total }
        };
        target.gauges.iter().map(term).collect::<Vec<_>>().join(" + ")
    }

    fn hpa(&self, replicas: &str) -> Config {
        let metric = |target: &Target| {
            let value = json!({"type": "AverageValue", "averageValue": decimal(target.each)});
            json!({"type": "Pods", "pods": {"metric": {"name": self.served_name(target)}, "target": value}})
        };
        let mut spec = json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name},
            "minReplicas": self.outer.min_replicas,
            "maxReplicas": self.outer.max_replicas,
            "metrics": self.own.targets.iter().map(metric).collect::<Value>(),
        });
        if let Some(own) = &self.own.behavior {
            spec["behavior"] = behavior(own);
        }
        let object = self.object("autoscaling/v2", "HorizontalPodAutoscaler", spec);
        Config::new(ConfigKind::Autoscaler, format!("Scale {replicas} with Kubernetes' HPA"), object)
    }

    fn adapter_rules(&self) -> Config {
        let rule = |target: &Target| {
            let terms: Vec<_> = target.gauges.iter().map(|gauge| self.series(*gauge, "<<.LabelMatchers>>")).collect();
            json!({
                "seriesQuery": format!(r#"{}{{namespace!="",pod!=""}}"#, self.engine.gauge(target.gauges[0])),
                "resources": {"overrides": {"namespace": {"resource": "namespace"}, "pod": {"resource": "pod"}}},
                "name": {"as": self.served_name(target)},
                "metricsQuery": format!("sum({}) by (<<.GroupBy>>)", terms.join(" + ")),
            })
        };
        let rules = json!({"rules": self.own.targets.iter().map(rule).collect::<Value>()});
        Config::new(ConfigKind::Autoscaler, "Serve the HPA's metrics with prometheus-adapter", yaml(&rules))
    }

    /// Each rank has a series of its own, and a replica's KV use is their mean.
    fn series(&self, gauge: Gauge, labels: &str) -> String {
        match (gauge, self.pool.engine.data_parallel.ranks) {
            (Gauge::GatewayQueue, _) => self.engine.gauge(gauge).to_owned(),
            (Gauge::KvUse, ranks @ 2..) => format!("{}{{{labels}}} / {ranks}", self.engine.gauge(gauge)),
            _ => format!("{}{{{labels}}}", self.engine.gauge(gauge)),
        }
    }

    /// What the adapter calls a target's sum.
    fn served_name(&self, target: &Target) -> String {
        let words = target.gauges.iter().map(|gauge| match gauge {
            Gauge::Waiting => "waiting",
            Gauge::Running => "running",
            Gauge::KvUse => "kv_use",
            Gauge::GatewayQueue => "gateway_queue",
        });
        self.name.split('-').chain(words).collect::<Vec<_>>().join("_")
    }

    fn object(&self, api_version: &str, kind: &str, spec: Value) -> String {
        yaml(&json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name}, "spec": spec}))
    }

    fn with_notes(&self, config: Config, drain: Span) -> Config {
        let (name, scrape, startup) = (self.name, interval(self.own.scrape_interval), interval(self.outer.startup));
        let assumed = format!(
            "This scales the Deployment `{name}`. To match the simulation, its PodMonitor needs `interval: {scrape}`, \
             and a new pod must be ready within {startup}."
        );
        let (drain, usual) = (seconds(drain), Behavior::default().up.tolerance);
        let flag = self.engine.drain_flag.map(|flag| format!("{} `{flag} {drain}` and ", self.engine.product));
        let draining = format!(
            "For a removed replica to finish its requests, as it did in the simulation, give {}the pod \
             `terminationGracePeriodSeconds: {}`.",
            flag.unwrap_or_default(),
            drain + EXIT_S
        );
        config
            .with([assumed, draining])
            .with(self.engine.metrics_note())
            .note_if(
                self.outer.interval != SYNC_PERIOD,
                format!(
                    "The cluster's kube-controller-manager must have `--horizontal-pod-autoscaler-sync-period={}`.",
                    interval(self.outer.interval)
                ),
            )
            .note_if(
                self.own.behavior.as_ref().is_some_and(|own| own.up.tolerance != usual || own.down.tolerance != usual),
                "`tolerance` needs the `HPAConfigurableTolerance` feature gate.",
            )
            .note_if(
                self.pool.plan.as_ref().is_some_and(|plan| plan.nodes() > 1),
                "A replica takes several nodes, so make `scaleTargetRef` its LeaderWorkerSet.",
            )
    }
}

fn behavior(Behavior { up, down }: &Behavior) -> Value {
    let policy = |limit: &RateLimit| {
        let (kind, value) = match limit.step {
            Step::Pods(value) => ("Pods", value),
            Step::Percent(value) => ("Percent", value),
        };
        json!({"type": kind, "value": value, "periodSeconds": seconds(limit.period)})
    };
    let rules = |own: &ScalingRules| {
        let mut rules = json!({
            "stabilizationWindowSeconds": seconds(own.window),
            "selectPolicy": format!("{:?}", own.select),
            "policies": own.limits.iter().map(policy).collect::<Value>(),
        });
        if own.tolerance != Behavior::default().up.tolerance {
            rules["tolerance"] = own.tolerance.to_string().into();
        }
        rules
    };
    json!({"scaleUp": rules(up), "scaleDown": rules(down)})
}

/// Rounded up.
fn seconds(span: Span) -> u64 {
    span.0.div_ceil(Span::SECOND.0)
}

fn decimal(thousandths: u64) -> String {
    (thousandths as f64 / 1000.0).to_string()
}
