package head

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// projection holds the [N,K] buffers of a list of tokens.
type projection struct {
	z      kernel.Buffer // on the host, unless the op supplies its own
	dy     kernel.Buffer // on the host
	remote kernel.Buffer // the device's twin of either
}

func (l *IDs) hostBuffer(b *kernel.Buffer) kernel.Buffer {
	if !b.Present() {
		*b = kernel.NewHost(l.plan.shape.FullType, l.plan.rows*l.K)
	}
	return *b
}

// job returns a projection into z or, if the back end cannot reach z, into its twin on the device.
func (l *IDs) job(batch kernel.Batch, z kernel.Buffer) (job *kernel.ProjectJob, err error) {
	job = &kernel.ProjectJob{Batch: batch, K: l.K, IDs: l.ids, PerRow: l.perRow, Z: z}
	job.Uniform = l.plan.allLive() && len(batch.Live) == l.plan.rows && l.plan.temperature.Data == nil
	if backend := l.plan.backend; backend.Remote() && z.Device == nil {
		if !l.remote.Present() {
			l.remote, err = backend.Alloc(z.Type, z.Len)
		}
		job.Z = l.remote
	}
	return job, err
}

// Project sets z, which is [N,K] on the host or the device, to the logits of the
// live rows and to 0 elsewhere.
func (l *IDs) Project(z kernel.Buffer) error {
	switch {
	case len(l.plan.Live) > 0 && l.K > 0:
		return l.project(l.plan.batch(l.plan.Live), z)
	case z.Device != nil:
		return l.plan.backend.Zero(z)
	}
	clear(z.Bytes())
	return nil
}

// Logits is Project into a buffer that the list keeps.
func (l *IDs) Logits() (kernel.Buffer, error) {
	z := l.hostBuffer(&l.z)
	return z, l.Project(z)
}

func (l *IDs) project(batch kernel.Batch, z kernel.Buffer) error {
	job, err := l.job(batch, z)
	if err != nil {
		return err
	}
	if err := l.heads.Project(job); err != nil || job.Z == z {
		return err
	}
	return l.plan.backend.Copy(z, job.Z)
}

// AddGrads adds the gradients that follow from dz, the gradient of the logits z.
func (l *IDs) AddGrads(z, dz kernel.Buffer) error {
	if len(l.plan.Live) == 0 {
		return nil
	}
	if z.Device != nil {
		backend := l.plan.backend
		if err := backend.Copy(l.hostBuffer(&l.z), z); err != nil {
			return err
		}
		if err := backend.Copy(l.hostBuffer(&l.dy), dz); err != nil {
			return err
		}
		z = l.z
		dz = l.dy
	}
	return l.addGrads(l.plan.batch(l.plan.Live), z, dz)
}

// addGrads allows dz to be l.dy.
func (l *IDs) addGrads(batch kernel.Batch, z, dz kernel.Buffer) error {
	dy := l.hostBuffer(&l.dy)
	for i, row := range batch.Live {
		for at := int(row) * l.K; at < (int(row)+1)*l.K; at++ {
			logit := z.At(at)
			factor := batch.Scale * batch.InvTemp[i]
			if math.IsInf(logit, -1) {
				dy.Set(at, 0)
				continue
			}
			if batch.Softcap > 0 {
				tanh := logit / (batch.Softcap * batch.InvTemp[i])
				factor *= 1 - tanh*tanh
			}
			dy.Set(at, factor*dz.At(at))
		}
	}
	job, err := l.job(batch, dy)
	if err == nil && l.remote.Present() {
		err = l.plan.backend.Copy(job.Z, dy)
	}
	if err != nil {
		return err
	}
	return l.heads.ProjectGrad(job, l.plan.grads())
}
