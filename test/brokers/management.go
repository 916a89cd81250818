package brokers

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// User is a RabbitMQ account.
type User struct{ Name, Password string }

// Admin may do everything, on every node.
var Admin = User{Name: "guest", Password: "guest"}

// Permissions are RabbitMQ's patterns of resource names. An empty one allows nothing.
type Permissions struct {
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`
}

// Everything allows all operations in a vhost.
var Everything = Permissions{Configure: ".*", Write: ".*", Read: ".*"}

// Vhost is a virtual host: to a client, a broker of its own.
type Vhost struct {
	Name   string
	Rabbit *Rabbit
}

// ManagementURL returns the address of the management API, without credentials.
func (r *Rabbit) ManagementURL() string { return "http://" + Addr(r.ManagementPort) }

// API calls the management API as Admin. path follows "/api/", and body is JSON
// or empty. A status other than 2xx is an error.
func (r *Rabbit) API(method, path, body string) ([]byte, error) {
	address := fmt.Sprintf("http://%s@%s/api/%s", url.UserPassword(Admin.Name, Admin.Password), Addr(r.ManagementPort), path)
	return request(method, address, strings.NewReader(body))
}

// AddVhost creates an empty vhost that Admin may use.
func (r *Rabbit) AddVhost(name string) (*Vhost, error) {
	v := &Vhost{Name: name, Rabbit: r}
	if _, err := r.API(http.MethodPut, "vhosts/"+url.PathEscape(name), "{}"); err != nil {
		return nil, err
	}
	return v, v.Permit(Admin, Everything)
}

// Delete removes the vhost with all that is in it.
func (v *Vhost) Delete() error {
	_, err := v.Rabbit.API(http.MethodDelete, "vhosts/"+url.PathEscape(v.Name), "")
	return err
}

// URL returns the vhost's AMQP address, with Admin's credentials.
func (v *Vhost) URL() string { return v.URLFor(Admin, v.Rabbit.Addr()) }

// URLFor returns the AMQP address for a user who dials addr, which may be a proxy's.
func (v *Vhost) URLFor(user User, addr string) string {
	return fmt.Sprintf("amqp://%s@%s/%s", url.UserPassword(user.Name, user.Password), addr, url.PathEscape(v.Name))
}

// ManagementURL returns the address of the node's management API.
func (v *Vhost) ManagementURL() string { return v.Rabbit.ManagementURL() }

// AddUser creates an account with a new name, for this vhost only. Tags such as
// "monitoring" open the management API to it.
func (v *Vhost) AddUser(permissions Permissions, tags ...string) (User, error) {
	user := User{Name: uniqueName("user"), Password: rand.Text()}
	body := fmt.Sprintf(`{"password":%q,"tags":%q}`, user.Password, strings.Join(tags, ","))
	if _, err := v.Rabbit.API(http.MethodPut, "users/"+user.Name, body); err != nil {
		return User{}, err
	}
	return user, v.Permit(user, permissions)
}

// Permit replaces a user's permissions in the vhost.
func (v *Vhost) Permit(user User, permissions Permissions) error {
	body, err := json.Marshal(permissions)
	if err != nil {
		return err
	}
	_, err = v.Rabbit.API(http.MethodPut, "permissions/"+url.PathEscape(v.Name)+"/"+url.PathEscape(user.Name), string(body))
	return err
}

func uniqueName(kind string) string { return kind + "-" + strings.ToLower(rand.Text()[:10]) }

// The client keeps no idle connection, which a leak check would report.
var client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

func request(method, address string, body io.Reader) ([]byte, error) {
	req, err := http.NewRequest(method, address, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %s", method, req.URL.Path, resp.Status, answer)
	}
	return answer, err
}
