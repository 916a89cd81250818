package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
)

const (
	// moveName names the route of a move, and its deployment.
	moveName = "move"
	// moveInFlight is twice a route's default, since a move fetches half of its window at a time.
	moveInFlight     = 2048
	moveDrainTimeout = 5 * time.Second
)

// MoveEnd is the source or the destination of `router move`. Each field is the flag
// of that name after --from or --to, and means what that key of the routes file does.
type MoveEnd struct {
	// URL is a broker's URL, or the path of a .jsonl file.
	URL                                   string
	Queue, Stream, Exchange, Key, Subject string
	Require                               string
	DeliveryLimit                         uint32
	DeadLetters                           bool
	Login                                 MoveLogin
}

// MoveLogin says how to connect to the broker at one end of a move.
type MoveLogin struct {
	User, PasswordFile, TokenFile, CredsFile, NKeyFile string
	TLSCA, TLSCert, TLSKey                             string
	ManagementURL, Domain                              string
	AllowInsecure                                      bool
}

// MovePlan is a plan with one route, one output and no store. The Broker of an end that is a file is nil.
type MovePlan struct {
	*Plan
	// FromFile and ToFile are empty for an end that is a broker.
	FromFile, ToFile string
	// From names the source for people. The output's name does that for the destination.
	From string
}

// Route returns the move's route.
func (p *MovePlan) Route() *Route { return p.Routes[0] }

// LoadMove checks the ends of a move by the rules of the routes file. An error is of type FileErrors, and names flags.
func LoadMove(from, to MoveEnd, perSecond Rate) (*MovePlan, error) {
	doc := &document{keys: fileKeys, order: map[string]int{}, members: map[string]map[string]toml.Primitive{}}
	doc.meta, _ = toml.Decode("", &doc.root) // there is no text in which an error could have a line
	doc.dir, _ = os.Getwd()                  // without it, paths stay relative
	plan := &MovePlan{Plan: &Plan{Store: Store{Name: moveName}}, FromFile: from.file(doc, "from"), ToFile: to.file(doc, "to")}
	brokers := map[string]any{}
	if plan.FromFile == "" {
		brokers["from"] = from.brokerValues()
	}
	if plan.ToFile == "" {
		brokers["to"] = to.brokerValues()
	}
	if doc.err() != nil {
		return nil, moveErrors(doc.errors)
	}
	l := &loader{plan: plan.Plan, root: doc.table(nil, fileKeys, map[string]any{"brokers": brokers}), settings: map[creation]*settings{}}
	for _, t := range l.root.entries("brokers") {
		plan.Brokers = append(plan.Brokers, l.brokers.add(t.name(), l.broker(t)))
	}
	route := &Route{To: []Output{{}}, Rules: Rules{
		Deployment: moveName, Name: moveName, Attempts: 1, Delays: []time.Duration{time.Second},
		InFlight: moveInFlight, DrainTimeout: moveDrainTimeout, Rate: perSecond,
	}}
	if plan.FromFile == "" {
		route.From = l.source(doc.table(toml.Key{"from"}, sourceKeys(new(Source)), from.values("from")))
	}
	if plan.ToFile == "" {
		route.To[0] = l.output(doc.table(toml.Key{"to"}, outputKeys(new(Output)), to.values("to")), &route.From)
	}
	if perSecond != 0 && (perSecond < minRate || perSecond > maxRate) {
		doc.report(toml.Key{"rate"}, nil, "must be from one message a day to a million a second")
	}
	out := &route.To[0]
	plan.From, plan.Routes = describeSource(plan.FromFile, &route.From), []*Route{route}
	// The output's name is part of each duplicate key, so a stream does not merge moves to different subjects.
	route.Rules.Outputs = []OutputRule{{Name: describeOutput(plan.ToFile, out), Address: out.Address, Exchange: out.ExchangeTemplate, Hold: HoldOutput}}
	if doc.err() == nil && plan.returnsToSource() {
		doc.report(toml.Key{"to"}, nil, "is the source itself: name another destination")
	}
	if doc.err() != nil {
		return nil, moveErrors(doc.errors)
	}
	return plan, nil
}

// file returns the path of an end that is a file, and otherwise "".
func (e MoveEnd) file(doc *document, side string) string {
	path, _ := expand(e.URL) // the broker's url reports an error
	switch {
	case e.URL == "":
		doc.report(toml.Key{side}, nil, "is missing: give a broker's URL or a .jsonl file")
	case strings.Contains(path, "://") || path == "":
	case !strings.EqualFold(filepath.Ext(path), ".jsonl"):
		doc.report(toml.Key{side}, nil, "is neither a .jsonl file nor a URL that begins with "+schemeAdvice([]string{"nats"}))
	case e != MoveEnd{URL: e.URL}:
		doc.report(toml.Key{side}, nil, fmt.Sprintf("is a file, so the other flags that begin with --%s have no effect: remove them", side))
	default:
		return path
	}
	return ""
}

func (e MoveEnd) brokerValues() map[string]any {
	in := e.Login
	values := withoutEmpty(map[string]string{
		"url": e.URL, "user": in.User, "password_file": in.PasswordFile, "token_file": in.TokenFile, "creds_file": in.CredsFile,
		"nkey_file": in.NKeyFile, "management_url": in.ManagementURL, "domain": in.Domain,
	})
	values["allow_insecure"] = in.AllowInsecure
	if files := withoutEmpty(map[string]string{"ca": in.TLSCA, "cert": in.TLSCert, "key": in.TLSKey}); len(files) > 0 {
		values["tls"] = files
	}
	return values
}

func (e MoveEnd) values(broker string) map[string]any {
	values := withoutEmpty(map[string]string{
		"broker": broker, "queue": e.Queue, "stream": e.Stream, "exchange": e.Exchange, "key": e.Key, "subject": e.Subject, "require": e.Require,
	})
	if e.DeadLetters {
		values["dead_letters"] = true
	}
	if e.DeliveryLimit > 0 {
		values["delivery_limit"] = int64(e.DeliveryLimit)
	}
	return values
}

func withoutEmpty(texts map[string]string) map[string]any {
	values := map[string]any{}
	for name, text := range texts {
		if text != "" {
			values[name] = text
		}
	}
	return values
}

func describeSource(file string, from *Source) string {
	switch {
	case file != "":
		return "file " + file
	case from.Queue != "":
		return "queue " + from.Queue
	default:
		return "stream " + from.Stream
	}
}

func describeOutput(file string, to *Output) string {
	switch {
	case to.Broker == nil:
		return "file " + file
	case to.Exchange != "":
		return fmt.Sprintf("exchange %s with key %s", to.Exchange, to.Address)
	default:
		return fmt.Sprintf("%s %s", to.addressKey(), to.Address)
	}
}

// returnsToSource reports whether every message is certain to go back to where it came from.
func (p *MovePlan) returnsToSource() bool {
	from, to := p.Route().From, p.Route().To[0]
	switch address := to.Address.String(); {
	case from.Broker == nil || to.Broker == nil:
		source, errFrom := os.Stat(p.FromFile)
		destination, errTo := os.Stat(p.ToFile)
		return errFrom == nil && errTo == nil && os.SameFile(source, destination)
	case from.Broker.server() != to.Broker.server():
		return false
	case from.Queue != "":
		return to.Exchange == "" && address == from.Queue
	default:
		// Another login may be another account, which has streams of its own.
		a, b := *from.Broker, *to.Broker
		a.Name = b.Name
		return address == "{subject}" && (to.Stream == "" || to.Stream == from.Stream) && a.Fingerprint() == b.Fingerprint()
	}
}

func moveErrors(errs FileErrors) FileErrors {
	for i, e := range errs {
		errs[i] = MoveError(e.Key, e.Text)
	}
	return errs
}

// MoveError returns an error in a key of a MovePlan, in terms of the command's flags.
func MoveError(key, text string) FileError {
	key = strings.TrimSuffix(strings.TrimPrefix(key, "brokers."), ".url")
	side, _, _ := strings.Cut(key, ".")
	return FileError{Path: "router", Key: "--" + strings.NewReplacer(".", "-", "_", "-").Replace(key), Text: InMoveFlags(side, text)}
}

// otherKeys matches the list of keys that checkKind offers, most of which are no flags.
var otherKeys = regexp.MustCompile(` \((NATS|RabbitMQ) has [a-z_, ]+\)$`)

// InMoveFlags rewrites advice about keys of the routes file for one side of a move, which is "from" or "to".
func InMoveFlags(side, text string) string {
	flag := "--" + side
	return strings.NewReplacer(
		", or set create = true", "", ", or set stream and create = true", "",
		"set allow_insecure = true", "add "+flag+"-allow-insecure", `set require = "accepted"`, "add --to-require accepted",
		`add queue = "…"`, "add --from-queue", `add stream = "…"`, "add --from-stream", "add queue or exchange", "add --to-queue or --to-exchange",
		"add management_url to broker "+`"`+side+`"`, "add "+flag+"-management-url",
		"add password or password_file", "add "+flag+"-password-file", "add user", "add "+flag+"-user",
		"set dead_letters or dead_letters_of in the route's from", "add --from-dead-letters",
		`"queue" is missing: `, "needs a queue: ", `"stream" is missing: `, "needs a stream: ",
		"move that to `password`", "use "+flag+"-password-file", `broker "`+side+`"`, "the broker",
	).Replace(otherKeys.ReplaceAllString(text, ""))
}
