# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'router_route_state{instance="a",route="long",state="holding"}', values: 1+0x10 }
      - { series: 'router_route_state{instance="b",route="long",state="holding"}', values: 0+0x10 }
      - { series: 'router_route_state{instance="a",route="brief",state="holding"}', values: 1 1 1 0+0x7 }
      - { series: 'router_route_state{instance="a",route="stuck",state="halted"}', values: 0 0 1+0x8 }
      - { series: 'router_route_refused{instance="a",route="unfit"}', values: 1 1 1 0+0x7 }
    alert_rule_test:
      - eval_time: 2m
        alertname: RouterRouteRefused
        exp_alerts:
          - exp_labels: { severity: critical, route: unfit }
            exp_annotations: { summary: Route unfit is refused by its broker. router status has the fix. }
      - { eval_time: 4m, alertname: RouterRouteRefused }
      - { eval_time: 2m, alertname: RouterRouteHolding }
      - eval_time: 6m
        alertname: RouterRouteHolding
        exp_alerts:
          - exp_labels: { severity: warning, route: long }
            exp_annotations: { summary: Route long is waiting for a broker. router status says why. }
      - { eval_time: 1m, alertname: RouterRouteHalted }
      - eval_time: 2m
        alertname: RouterRouteHalted
        exp_alerts:
          - exp_labels: { severity: critical, route: stuck }
            exp_annotations: { summary: "Route stuck has halted. Remove the cause, then run router resume." }

  - interval: 1m
    input_series:
      - { series: 'router_messages_total{route="orders",outcome="parked"}', values: 0 0 0 1+0x20 }
      - { series: 'router_messages_total{route="fine",outcome="delivered"}', values: 0+10x23 }
    alert_rule_test:
      - eval_time: 3m
        alertname: RouterParking
        exp_alerts:
          - exp_labels: { severity: warning, route: orders }
            exp_annotations: { summary: Route orders is parking messages. See router parked. }
      - { eval_time: 20m, alertname: RouterParking }

  - interval: 1m
    input_series:
      - { series: 'router_backlog_messages{route="behind"}', values: 2000+100x30 }
      - { series: 'router_backlog_messages{route="recovering"}', values: 9000-100x30 }
      - { series: 'router_backlog_messages{route="small"}', values: 0+1x30 }
      - { series: 'router_backlog_messages{route="resting"}', values: 2000+100x30 }
      - { series: 'router_route_state{route="resting",state="paused"}', values: 1+0x30 }
      - { series: 'router_route_state{route="behind",state="paused"}', values: 0+0x30 }
    alert_rule_test:
      - { eval_time: 10m, alertname: RouterBacklogGrowing }
      - eval_time: 20m
        alertname: RouterBacklogGrowing
        exp_alerts:
          - exp_labels: { severity: warning, route: behind }
            exp_annotations: { summary: Route behind is falling behind its source. }

  - interval: 1m
    input_series:
      - { series: 'router_store_up{instance="a"}', values: 0+0x5 }
      - { series: 'router_store_up{instance="b"}', values: 1 1 1 0 1 1 }
      - { series: 'router_config_last_reload_successful{instance="a"}', values: 1+0x5 }
      - { series: 'router_config_last_reload_successful{instance="b"}', values: 1 0+0x4 }
    alert_rule_test:
      - eval_time: 3m
        alertname: RouterStoreDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "a cannot reach the store, so it cannot park or be paused." }
      - eval_time: 3m
        alertname: RouterReloadRefused
        exp_alerts:
          - exp_labels: { severity: warning, instance: b }
            exp_annotations: { summary: b refused a reload and runs its old routes. router status says why. }

  - interval: 1m
    input_series:
      - { series: 'router_retrying_messages{instance="a",route="failing"}', values: 100000+0x15 }
      - { series: 'router_retrying_messages{instance="a",route="few"}', values: 60+0x15 }
      - { series: 'router_retrying_messages{instance="b",route="few"}', values: 60+0x15 }
      - { series: 'router_retrying_messages{instance="a",route="burst"}', values: 5000 5000 5000 0+0x12 }
    alert_rule_test:
      - { eval_time: 2m, alertname: RouterRetriesWaiting }
      - eval_time: 11m
        alertname: RouterRetriesWaiting
        exp_alerts:
          - exp_labels: { severity: warning, route: failing }
            exp_annotations: { summary: "Route failing has many messages that wait for a retry. The log says why, under message retried or addresses holding." }

  - interval: 1m
    input_series:
      - { series: 'router_address_wait_seconds{instance="a",route="full"}', values: 0+60x14 0+0x10 }
      - { series: 'router_address_wait_seconds{instance="b",route="full"}', values: 0+0x25 }
      - { series: 'router_address_wait_seconds{instance="a",route="restarted"}', values: 0+60x6 0+60x7 0+0x10 }
      - { series: 'router_address_wait_seconds{instance="a",route="brief"}', values: 0+60x5 0+0x19 }
      - { series: 'router_address_wait_seconds{instance="a",route="busy"}', values: 5+0x25 }
      - { series: 'router_key_wait_seconds{instance="a",route="stuck"}', values: 0+60x14 0+0x10 }
      - { series: 'router_key_wait_seconds{instance="a",route="slow"}', values: 2+0x25 }
      - { series: 'router_key_wait_seconds{instance="a",route="down"}', values: 0+60x25 }
      - { series: 'router_route_state{instance="a",route="stuck",state="holding"}', values: 0+0x25 }
      - { series: 'router_route_state{instance="a",route="down",state="holding"}', values: 1+0x25 }
      - { series: 'router_route_state{instance="a",route="slow",state="limited"}', values: 1+0x25 }
    alert_rule_test:
      - { eval_time: 11m, alertname: RouterAddressHeld }
      - eval_time: 13m
        alertname: RouterAddressHeld
        exp_alerts:
          - exp_labels: { severity: warning, route: full }
            exp_annotations: { summary: Route full has messages that wait for a full or missing address. router status names it. }
          - exp_labels: { severity: warning, route: restarted }
            exp_annotations: { summary: Route restarted has messages that wait for a full or missing address. router status names it. }
      - { eval_time: 20m, alertname: RouterAddressHeld }
      - { eval_time: 11m, alertname: RouterKeyStuck }
      - eval_time: 13m
        alertname: RouterKeyStuck
        exp_alerts:
          - exp_labels: { severity: warning, route: stuck }
            exp_annotations: { summary: Route stuck has a message that holds back its key. router status names it. }
      - { eval_time: 20m, alertname: RouterKeyStuck }
      - eval_time: 20m
        alertname: RouterRouteHolding
        exp_alerts:
          - exp_labels: { severity: warning, route: down }
            exp_annotations: { summary: Route down is waiting for a broker. router status says why. }

  # The test's clock starts at 0, so a value is the second at which the incident happened.
  - interval: 1m
    input_series:
      - { series: 'router_last_incident_timestamp_seconds{instance="a",route="quiet",kind="discarded"}', values: 0+0x70 }
      - { series: 'router_last_incident_timestamp_seconds{instance="a",route="both",kind="discarded"}', values: 0 0 0 170+0x67 }
      - { series: 'router_last_incident_timestamp_seconds{instance="b",route="both",kind="discarded"}', values: 0 0 0 175+0x67 }
      - { series: 'router_last_incident_timestamp_seconds{instance="a",route="at-start",kind="skipped"}', values: _ _ 110+0x68 }
      - { series: 'router_last_incident_timestamp_seconds{instance="a",route="restarted",kind="deleted"}', values: 0 50 0+0x68 }
      - { series: 'router_last_incident_timestamp_seconds{instance="a",kind="deleted"}', values: 0 50+0x69 }
    alert_rule_test:
      - { eval_time: 2m, alertname: RouterMessagesDiscarded }
      - eval_time: 3m
        alertname: RouterMessagesDiscarded
        exp_alerts:
          - exp_labels: { severity: critical, route: both }
            exp_annotations: { summary: The source of route both discarded messages before they were routed. router status says how many. }
      - eval_time: 2m
        alertname: RouterMessagesSkipped
        exp_alerts:
          - exp_labels: { severity: critical, route: at-start }
            exp_annotations: { summary: Route at-start skipped messages. router status has the replay that fetches them. }
      - eval_time: 30m
        alertname: RouterResourceDeleted
        exp_alerts:
          - exp_labels: { severity: critical, route: restarted }
            exp_annotations: { summary: Something that route restarted uses was deleted. router status says what. }
          - exp_labels: { severity: critical }
            exp_annotations: { summary: Something that the store uses was deleted. router status says what. }
      - { eval_time: 65m, alertname: RouterMessagesDiscarded }
      - { eval_time: 65m, alertname: RouterMessagesSkipped }
      - { eval_time: 65m, alertname: RouterResourceDeleted }

  - interval: 1m
    input_series:
      - { series: 'router_store_full{instance="a"}', values: 0 0 1+0x3 }
      - { series: 'router_store_full{instance="b"}', values: 0 0 1+0x3 }
    alert_rule_test:
      - { eval_time: 2m, alertname: RouterStoreFull }
      - eval_time: 3m
        alertname: RouterStoreFull
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The store is full, so no message can be parked. router status says which limit was reached." }

  - interval: 1m
    input_series:
      - { series: 'router_requests_total{instance="a",route="failing",outcome="answered"}', values: 0+90x15 }
      - { series: 'router_requests_total{instance="a",route="failing",outcome="timeout"}', values: 0+4x15 }
      - { series: 'router_requests_total{instance="b",route="failing",outcome="no_responder"}', values: 0+4x15 }
      - { series: 'router_requests_total{instance="a",route="rare",outcome="answered"}', values: 0+100x15 }
      - { series: 'router_requests_total{instance="a",route="rare",outcome="timeout"}', values: 0+1x15 }
      - { series: 'router_requests_total{instance="a",route="idle",outcome="timeout"}', values: 7+0x15 }
    alert_rule_test:
      - { eval_time: 5m, alertname: RouterRequestsFailing }
      - eval_time: 10m
        alertname: RouterRequestsFailing
        exp_alerts:
          - exp_labels: { severity: critical, route: failing }
            exp_annotations: { summary: More than 5% of the requests of failing are failing. router_requests_total and the log say how. }
