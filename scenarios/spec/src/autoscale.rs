//! `cluster.autoscale`. The keys of Kubernetes and of KEDA keep their spelling.

use std::borrow::Cow;
use std::fmt;

use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use servesim_sim::Span;

use crate::tree::Value;

/// Changes the number of replicas as the load changes. Give exactly one of `hpa`, `keda`, `queue_depth` and `kv_use`.
/// The other keys apply only to `queue_depth` and `kv_use`, which are servesim's own simple autoscalers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AutoscaleSpec {
    /// Kubernetes' HorizontalPodAutoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hpa: Option<HpaSpec>,
    /// A KEDA ScaledObject.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keda: Option<KedaSpec>,
    /// The target number of queued requests per replica.
    pub queue_depth: Option<f64>,
    /// The target share of KV blocks in use, from 0 to 1.
    pub kv_use: Option<f64>,
    /// The fewest replicas. Default 1.
    pub min_replicas: Option<u32>,
    /// The most replicas.
    pub max_replicas: Option<u32>,
    /// The time between two scaling decisions. Default 15s.
    pub interval: Option<Span>,
    /// How long the load must stay low before a replica is removed. Default 5m.
    pub cooldown: Option<Span>,
    /// The time that a new replica takes to become ready. Default 60s.
    pub startup: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HpaSpec {
    /// The fewest replicas. Default 1.
    #[serde(rename = "minReplicas")]
    pub min_replicas: Option<u32>,
    /// The most replicas.
    #[serde(rename = "maxReplicas")]
    pub max_replicas: u32,
    /// The metrics to scale on. The one that needs the most replicas decides.
    pub metrics: Vec<PodsMetric>,
    /// Limits on how fast to scale. As in Kubernetes, even an empty `behavior` changes the default rules.
    pub behavior: Option<BehaviorSpec>,
    /// The controller's `--horizontal-pod-autoscaler-sync-period`. Default 15s.
    pub sync_period: Option<Span>,
    /// How often Prometheus scrapes the replicas. Default 15s.
    pub scrape_interval: Option<Span>,
    /// The time that a new replica takes to become ready. Default 60s.
    pub startup: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PodsMetric {
    /// The name of a metric, or a list of names whose values are added up.
    pub metric: MetricNames,
    /// The metric's target value per replica.
    pub average_value: Quantity,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KedaSpec {
    /// The fewest replicas. Default 0, which needs a trigger on `gateway_queue`.
    #[serde(rename = "minReplicaCount")]
    pub min_replica_count: Option<u32>,
    /// The most replicas. Default 100.
    #[serde(rename = "maxReplicaCount")]
    pub max_replica_count: Option<u32>,
    /// The triggers to scale on. The one that needs the most replicas decides.
    pub triggers: Vec<Trigger>,
    /// How often KEDA checks whether to scale from or to zero replicas, in seconds. Default 30.
    #[serde(rename = "pollingInterval")]
    pub polling_interval: Option<u32>,
    /// How long KEDA waits after the last active trigger before it scales to zero, in seconds. Default 300.
    #[serde(rename = "cooldownPeriod")]
    pub cooldown_period: Option<u32>,
    /// The `behavior` of the HPA that KEDA creates: limits on how fast to scale.
    pub behavior: Option<BehaviorSpec>,
    /// The time between two decisions of the HPA that KEDA creates. Default 15s.
    pub sync_period: Option<Span>,
    /// How often Prometheus scrapes the replicas. Default 15s.
    pub scrape_interval: Option<Span>,
    /// The time that a new replica takes to become ready. Default 60s.
    pub startup: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Trigger {
    /// The name of a metric, or a list of names whose values are added up.
    pub metric: MetricNames,
    /// The target value per replica: KEDA divides the metric's total by this to get the number of replicas.
    pub threshold: Quantity,
    /// KEDA scales up from zero replicas when the metric's total is above this. Default 0.
    #[serde(default)]
    pub activation_threshold: Quantity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MetricName {
    NumRequestsWaiting,
    NumRequestsRunning,
    /// The share of the KV cache in use, from 0 to 1.
    KvCacheUsagePerc,
    /// The requests that wait at the gateway while no replica is ready. Only for KEDA.
    GatewayQueue,
}

/// One metric, or a list of metrics whose values are added up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MetricNames(pub Vec<MetricName>);

/// A number, which may be written as Kubernetes writes thousandths: `700m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Quantity(pub f64);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct BehaviorSpec {
    /// The rules for adding replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_up: Option<RulesSpec>,
    /// The rules for removing replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_down: Option<RulesSpec>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RulesSpec {
    /// How far back earlier recommendations still count, in seconds. Default 0 for scaling up and 300 for scaling down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stabilization_window_seconds: Option<u32>,
    /// Limits on the change per period. By default 4 pods or 100% per 15 s for scaling up, and 100% per 15 s for
    /// scaling down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policies: Option<Vec<PolicySpec>>,
    /// Which of the policies applies: the one that allows the largest change (Max) or the smallest (Min). Disabled
    /// allows no change. Default Max.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub select_policy: Option<SelectPolicy>,
    /// Nothing is scaled while the metric is within this share of its target. Default 0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PolicySpec {
    /// Whether `value` is a number of pods or a percentage of the current pods.
    #[serde(rename = "type")]
    pub kind: PolicyKind,
    /// The largest change in one period.
    pub value: u32,
    /// The length of the period, in seconds.
    pub period_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PolicyKind {
    Pods,
    Percent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SelectPolicy {
    Max,
    Min,
    Disabled,
}

/// The dotted keys of some of an autoscaler's settings, which differ by its kind.
pub struct AutoscaleKeys {
    pub min_replicas: String,
    /// The most replicas.
    pub max_replicas: String,
    pub interval: String,
}

impl AutoscaleSpec {
    /// `section` is this autoscaler's dotted key, such as `cluster.autoscale`.
    pub fn keys(&self, section: &str) -> AutoscaleKeys {
        let names = match (&self.hpa, &self.keda) {
            (Some(_), _) => ["hpa.minReplicas", "hpa.maxReplicas", "hpa.sync_period"],
            (_, Some(_)) => ["keda.minReplicaCount", "keda.maxReplicaCount", "keda.sync_period"],
            _ => ["min_replicas", "max_replicas", "interval"],
        };
        let [min_replicas, max_replicas, interval] = names.map(|name| format!("{section}.{name}"));
        AutoscaleKeys { min_replicas, max_replicas, interval }
    }

    pub fn max_replicas(&self) -> Option<u32> {
        let of_keda = self.keda.as_ref().map(|keda| keda.max_replica_count.unwrap_or(100));
        self.hpa.as_ref().map(|hpa| hpa.max_replicas).or(of_keda).or(self.max_replicas)
    }
}

impl<'de> Deserialize<'de> for MetricNames {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Names;

        impl<'de> Visitor<'de> for Names {
            type Value = Vec<MetricName>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a metric's name, or a list of them")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Self::Value, E> {
                super::scalar_or::read(Value::Text(name.to_owned())).map(|name| vec![name])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(names))
            }
        }

        deserializer.deserialize_any(Names).map(Self)
    }
}

impl JsonSchema for MetricNames {
    fn schema_name() -> Cow<'static, str> {
        "MetricNames".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let name = generator.subschema_for::<MetricName>();
        schemars::json_schema!({"anyOf": [name, {"type": "array", "items": name}]})
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let written = |text: &str| match text.strip_suffix('m') {
            Some(thousandths) => thousandths.parse::<f64>().ok().map(|number| number / 1000.0),
            None => text.parse().ok(),
        };
        let number = value.as_f64().or_else(|| written(value.as_str()?.trim()));
        number
            .map(Self)
            .ok_or_else(|| de::Error::custom(format!("{value} is not a number; write it as in 48, 0.7 or 700m")))
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["number", "string"], "description": "A number, as in 48, 0.7 or 700m"})
    }
}
